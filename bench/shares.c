#include "shares.h"

#include <stdlib.h>

#include "support.h"

struct shares shares_create(const struct model *model, int threads, int64_t elements) {
    struct shares shares = {threads,
                            allocate(model->workload.tensors + threads, sizeof(struct span)),
                            allocate(threads + 1, sizeof(int))};
    const struct span *tensor = model->tensors;
    int64_t covered = 0, first = 0;
    int spans = 0;
    for (int thread = 0; thread < threads; thread++) {
        const int64_t end = elements * (thread + 1) / threads;
        shares.first_span[thread] = spans;
        while (covered < end) {
            /* Cuts fall between cache lines, so that no two threads write the same one. */
            const int64_t lines = (end - covered + LINE_FLOATS - 1) / LINE_FLOATS;
            const int64_t count = smaller(lines * LINE_FLOATS, tensor->count - first);
            shares.spans[spans++] = span_part(*tensor, first, count);
            covered += count;
            first += count;
            if (first == tensor->count) {
                tensor++;
                first = 0;
            }
        }
    }
    shares.first_span[threads] = spans;
    return shares;
}

void shares_destroy(struct shares *shares) {
    free(shares->spans);
    free(shares->first_span);
}

void shares_run(const struct shares *shares, share_loop *loop, const void *argument) {
    const int *first = shares->first_span;
    if (shares->threads == 1) {
        loop(shares->spans, first[1], argument);
        return;
    }
    OPENMP(omp parallel for num_threads(shares->threads) schedule(static, 1))
    for (int thread = 0; thread < shares->threads; thread++)
        loop(shares->spans + first[thread], first[thread + 1] - first[thread], argument);
}
