/* The norm and the overflow check of a work list. */
#include "cpu/entries.h"

#include <string.h>

#include "base/error.h"
#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/held.h"
#include "cpu/sparse.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

struct job {
    const struct backend_view *view;
    const struct work_list *work;
    int32_t task_count;
    double unscaling;
};

/* Elements [first, end) of a dense gradient, or if that is NULL, of a sparse one. */
struct chunk {
    struct layout layout;
    const char *grad;
    const struct sparse_item *sparse;
    const struct device_tensor *tensor; /* of a dense one */
    int64_t first, end;
};

/* The lanes that this many values reach, as a power of two with room for padding. The others would
 * hold zeros, which change no sum. */
static int lanes_for(int64_t count) {
    int lanes = NORM_LANES;
    while (lanes > PADDING_ELEMENTS && lanes / 2 >= count)
        lanes /= 2;
    return lanes;
}

static double folded(const struct job *job, double *lanes, int64_t values) {
    return loops_for(job->view->device->isa, layout_of_grad(OPTIM_F32))
        ->fold(lanes, lanes_for(values));
}

static void sum_lanes(const struct job *job, const struct chunk *chunk, double scale,
                      struct lane_sums *sums) {
    const struct layout layout = chunk->layout;
    const struct loops *loops = loops_for(job->view->device->isa, layout);
    memset(sums->squares, 0, (size_t)lanes_for(chunk->end - chunk->first) * sizeof(double));
    sums->largest = 0;
    if (chunk->sparse)
        measure_merged(loops, chunk->sparse, &job->view->tensors[chunk->sparse->slot], chunk->first,
                       chunk->end, scale, sums);
    else if (layout.grad == CODED_GRAD)
        measure_coded(loops, chunk->tensor, chunk->first, chunk->end, sums);
    else
        loops->measure(chunk->grad + chunk->first * element_bytes(layout, GRAD),
                       chunk->end - chunk->first, layout, scale, sums);
}

static struct chunk_sum measure_chunk(const struct job *job, const struct chunk *chunk) {
    const bool f64 = chunk->layout.grad == OPTIM_F64;
    struct lane_sums sums;
    sum_lanes(job, chunk, 1, &sums);
    const enum sum_kind range = range_for(sums.largest, f64);
    if (range != MIDDLE_SQUARES)
        sum_lanes(job, chunk, scale_for(range), &sums);
    return chunk_sum_of(folded(job, sums.squares, chunk->end - chunk->first), sums.largest,
                        job->unscaling, f64);
}

/* Measures those chunks of a gradient of `count` elements that start in [from, to). */
static void measure_span(const struct job *job, struct chunk chunk, int32_t first_chunk,
                         int64_t count, int64_t from, int64_t to) {
    struct chunk_sum *sums = (struct chunk_sum *)job->view->chunk_scratch.memory + first_chunk;
    for (int64_t index = divide_up(from, CHUNK_ELEMENTS);
         index < chunks_in(count) && index * CHUNK_ELEMENTS < to; index++) {
        chunk.first = index * CHUNK_ELEMENTS;
        chunk.end = lesser(count, chunk.first + CHUNK_ELEMENTS);
        sums[index] = measure_chunk(job, &chunk);
    }
}

/* Dense gradients are shared as the update shares them, so a thread's may still be in its cache. */
static void measure_share(void *argument, int32_t task) {
    const struct job *job = argument;
    const struct work_list *work = job->work;
    const struct task_grains grains = grains_of_task(work, task, job->task_count);
    const fp_mode callers_mode = fp_mode_enter(true);

    FOR_EACH_SLICE_IN (grains, i) {
        const struct slice *slice = &work->slices[i];
        const struct chunk chunk = {.layout = layout_of_grad(slice->grad_dtype),
                                    .grad = slice->grad,
                                    .tensor = &job->view->tensors[slice->slot]};
        /* An empty tensor has a chunk too. */
        measure_span(job, chunk, slice->first_chunk, slice->count, first_element_in(grains, i),
                     end_element_in(grains, i) + (slice->count == 0));
    }
    for (int32_t i = 0; i < work->sparse_count; i++) {
        const struct sparse_item *item = &work->sparse[i];
        const struct device_tensor *tensor = &job->view->tensors[item->slot];
        const int64_t count = item->count * tensor->row_width;
        /* Rotated, or every table of one chunk would fall to the first task. */
        const int32_t share = (task + i % job->task_count) % job->task_count;
        measure_span(job,
                     (struct chunk){.layout = layout_of_grad(item->grad_dtype), .sparse = item},
                     item->first_chunk, count, share_start(count + 1, share, job->task_count),
                     share_start(count + 1, share + 1, job->task_count));
    }
    fp_mode_restore(&callers_mode);
}

/* The chunks' sums, added up lane by lane. Tasks take whole cache lines of the lanes. */
struct total {
    _Alignas(CACHE_LINE_BYTES) double lanes[SUM_KINDS][NORM_LANES];
    const struct chunk_sum *sums;
    int32_t chunk_count;
    int32_t task_count;
};

enum {
    LANES_IN_LINE = CACHE_LINE_BYTES / sizeof(double),
    LINES_OF_LANES = NORM_LANES / LANES_IN_LINE
};

/* Not inlined, like add_up, so that none of its arithmetic can move across a change of mode. */
static __attribute__((noinline)) void add_up_lanes(struct total *total, int64_t first,
                                                   int64_t end) {
    for (int64_t row = 0; row < total->chunk_count; row += NORM_LANES) {
        for (int64_t lane = first; lane < lesser(end, total->chunk_count - row); lane++) {
            const struct chunk_sum sum = total->sums[row + lane];
            UNROLLED
            for (int kind = 0; kind < SUM_KINDS; kind++)
                total->lanes[kind][lane] += part_of_total(sum, kind);
        }
    }
}

static void add_up_share(void *argument, int32_t task) {
    struct total *total = argument;
    const fp_mode callers_mode = fp_mode_enter(false);
    add_up_lanes(total, share_start(LINES_OF_LANES, task, total->task_count) * LANES_IN_LINE,
                 share_start(LINES_OF_LANES, task + 1, total->task_count) * LANES_IN_LINE);
    fp_mode_restore(&callers_mode);
}

/* One chunk needs no lanes. */
static __attribute__((noinline)) void add_up(const struct job *job, int32_t first, int32_t end,
                                             optim_measurement *measurement) {
    const struct chunk_sum *sums =
        (const struct chunk_sum *)job->view->chunk_scratch.memory + first;
    double totals[SUM_KINDS];
    if (end - first == 1) {
        for (int kind = 0; kind < SUM_KINDS; kind++)
            totals[kind] = part_of_total(*sums, kind);
    } else {
        struct total total; /* An initializer would clear lanes that are not reached. */
        total.sums = sums;
        total.chunk_count = end - first;
        total.task_count =
            (int32_t)lesser(tasks_for(job->view->device, end - first), LINES_OF_LANES);
        for (int kind = 0; kind < SUM_KINDS; kind++)
            memset(total.lanes[kind], 0, (size_t)lanes_for(end - first) * sizeof(double));
        run_tasks(job->view->device, total.task_count, add_up_share, &total);
        for (int kind = 0; kind < SUM_KINDS; kind++)
            totals[kind] = folded(job, total.lanes[kind], end - first);
    }
    add_totals(measurement, totals, job->unscaling);
}

/* Gives each tensor the bits that a measurement of it alone would have. */
static void add_up_each(const struct job *job) {
    const struct work_list *work = job->work;
    int32_t end = work->measured_chunk_count;
    for (int32_t item = items_in(work) - 1; item >= 0; item--) {
        const int32_t slot = slot_of_item(work, item);
        const int32_t first = item < work->count ? work->slices[item].first_chunk
                                                 : work->sparse[item - work->count].first_chunk;
        optim_measurement *own =
            measurement_of(&job->view->tensors[slot], scratch_of(job->view, slot));
        *own = (optim_measurement){0};
        add_up(job, first, end, own);
        end = first;
    }
}

optim_status cpu_measure(struct backend_view *view, const struct work_list *work, bool add,
                         optim_measurement *measurement) {
    int64_t elements = work->grains_before[work->count] * GRAIN_ELEMENTS;
    for (int32_t i = 0; i < work->sparse_count; i++)
        elements += work->sparse[i].count * view->tensors[work->sparse[i].slot].row_width;
    /* Every task looks at every table. */
    struct job job = {
        view, work, (work->sparse_count > 1 ? threads_for : tasks_for)(view->device, elements), 0};
    const fp_mode callers_mode = fp_mode_enter(false);
    const optim_status status = cpu_unscaling_factor(&work->settings, &job.unscaling);
    fp_mode_restore(&callers_mode);
    TRY(status);
    run_tasks(view->device, job.task_count, measure_share, &job);

    if (!add)
        *measurement = (optim_measurement){0};
    fp_mode_set(false);
    add_up(&job, 0, work->measured_chunk_count, measurement);
    if (work->measures_each)
        add_up_each(&job);
    fp_mode_restore(&callers_mode);
    return OPTIM_OK;
}
