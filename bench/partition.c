#include <stdlib.h>

#include "speed.h"

struct span span_of(const struct model *model, int tensor) {
    optim_tensor found = {OPTIM_TENSOR_INIT};
    require(optim_get_tensor(model->optimizer, tensor, &found));
    if (found.grad_sum)
        return (struct span){found.grad_sum, found.grad,
                             .count =
                                 found.dtype == OPTIM_F32 ? found.count : (found.count + 1) / 2};
    return (struct span){found.data,
                         found.grad,
                         found.moment1,
                         found.moment2,
                         found.ema ? found.ema : found.moment2_max,
                         found.count};
}

struct partition partition_create(const struct model *model, int threads, int64_t elements) {
    struct span *spans = allocate(model->workload.tensors + threads, sizeof *spans);
    int *first_span = allocate(threads + 1, sizeof *first_span);
    int64_t covered = 0, first = 0;
    first_span[0] = 0;
    for (int thread = 1, tensor = 0, listed = 0; thread <= threads; thread++) {
        const int64_t end = smaller(elements, model->workload.elements) * thread / threads;
        while (covered < end) {
            /* Cuts fall between cache lines, so that no two threads write the same one. */
            const struct span whole = span_of(model, tensor);
            const int64_t lines = (end - covered + LINE_FLOATS - 1) / LINE_FLOATS;
            const int64_t count = smaller(lines * LINE_FLOATS, whole.count - first);
            spans[listed++] = span_part(whole, first, count);
            covered += count;
            first = (first + count) % whole.count;
            tensor += first == 0;
        }
        first_span[thread] = listed;
    }
    return (struct partition){threads, spans, first_span};
}

void partition_destroy(struct partition *partition) {
    free(partition->spans);
    free(partition->first_span);
}

void partition_run(const struct partition *partition, span_loop *loop, const void *argument) {
    const int *first = partition->first_span;
    if (partition->threads == 1) {
        loop(partition->spans, first[1], argument);
        return;
    }
    OPENMP(omp parallel for num_threads(partition->threads) schedule(static, 1))
    for (int thread = 0; thread < partition->threads; thread++)
        loop(partition->spans + first[thread], first[thread + 1] - first[thread], argument);
}
