/* The update of a work list, shared among threads by elements. */
#include "cpu/entries.h"

#include <string.h>

#include "base/error.h"
#include "cpu/coefficient_cache.h"
#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/ema.h"
#include "cpu/held.h"
#include "cpu/sparse.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

/* With 16 bytes each, they fill half of a usual last cache. */
enum { MOST_CACHED_ELEMENTS = 1 << 20 };

struct job {
    const struct backend_view *view;
    const struct work_list *work;
    int32_t task_count;
    bool is_cached;
};

/* The last run of a share prefetches nothing new, since what follows is another thread's. */
static void update_elements(const struct job *job, int32_t index, int64_t first, int64_t end,
                            bool is_last, struct coefficient_cache *cache) {
    const struct backend_view *view = job->view;
    const struct slice *slice = &job->work->slices[index];
    const struct device_tensor *tensor = &view->tensors[slice->slot];
    if (is_skipped(view, slice->slot)) {
        const struct layout layout = layout_of_grad(slice->grad_dtype);
        if (job->work->settings.zero_grad && !holds_grad(tensor))
            memset((char *)slice->grad + offset_of_element(layout, GRAD, first), 0,
                   (size_t)bytes_of_elements(layout, GRAD, end - first));
        return;
    }
    const struct slice *next_slice = is_last ? slice : slice + 1;
    const struct device_tensor *next = &view->tensors[next_slice->slot];
    /* It is changed in place, since copying a struct just after one field is stored would stall. */
    struct run run = {tensor->buffers, next->buffers, end - first, tensor->layout, job->is_cached};
    if (slice->grad_dtype != tensor->layout.grad)
        run.layout.grad = (uint8_t)slice->grad_dtype;
    move_to_slice(&run.buffers, tensor, slice);
    move_to_slice(&run.next, next, next_slice);
    if (first > 0) {
        run.buffers = advanced(run.buffers, run.layout, first);
        if (is_last)
            run.next = run.buffers;
    }
    __builtin_prefetch(next->step);
    __builtin_prefetch(next->float_step);
    const struct loops *loops = loops_for(view->device->isa, tensor->layout);
    const struct coefficients *coefficients =
        cached_coefficients(cache, view, tensor, next_step_of(tensor));
    if (holds_grad(tensor))
        update_from_sum(loops, tensor, &run, *coefficients);
    else
        loops->update(&run, coefficients);
}

static void advance_step(const struct job *job, int32_t index) {
    const struct slice *slice = &job->work->slices[index];
    if (slice->advances && !is_skipped(job->view, slice->slot))
        cpu_count_step(job->view, &job->view->tensors[slice->slot]);
}

/* Expects fp_mode_set(false), and may leave it set to true. */
static void update_part(const struct job *job, int32_t task) {
    const int64_t *before = job->work->grains_before;
    const struct task_grains grains = grains_of_task(job->work, task, job->task_count);
    struct coefficient_cache cache;
    empty_cache(&cache);

    FOR_EACH_SLICE_IN (grains, i) {
        const int64_t first = first_element_in(grains, i), end = end_element_in(grains, i);
        if (first < end)
            update_elements(job, i, first, end, before[i + 1] >= grains.to, &cache);
        if (grains.from <= before[i] && before[i + 1] <= grains.to)
            advance_step(job, i);
    }
}

static void update_share(void *job, int32_t task) {
    const fp_mode callers_mode = fp_mode_enter(false);
    update_part(job, task);
    fp_mode_restore(&callers_mode);
}

/* The step count of a tensor that tasks share must stand until all of them have read it. */
static void advance_shared_steps(const struct job *job) {
    int32_t advanced_last = -1;
    for (int32_t task = 1; task < job->task_count; task++) {
        const int64_t cut = grains_of_task(job->work, task, job->task_count).from;
        const int32_t index = slice_holding(job->work, cut);
        if (job->work->grains_before[index] < cut && index != advanced_last) {
            advance_step(job, index);
            advanced_last = index;
        }
    }
}

static optim_status decide_and_clip(struct backend_view *view, const struct work_list *work,
                                    const optim_measurement *measurement) {
    TRY(cpu_decide(view, &work->settings, measurement));
    cpu_clip_tensors(view, work);
    return OPTIM_OK;
}

/* A change of mode can take as long as the rest of a small step, so that has as few as it can. */
optim_status cpu_apply(struct backend_view *view, const struct work_list *work,
                       const optim_measurement *measurement) {
    const int64_t elements = work->grains_before[work->count] * GRAIN_ELEMENTS;
    struct job job = {view, work, tasks_for(view->device, elements),
                      elements <= MOST_CACHED_ELEMENTS};
    const fp_mode callers_mode = fp_mode_enter(false);
    const optim_status status = decide_and_clip(view, work, measurement);
    const struct decision *decision = &control_of(view)->decision;
    const bool has_work =
        status == OPTIM_OK && work->count > 0 && (!decision->skip_reasons || decision->zero_grad);
    const bool is_done = has_work && job.task_count == 1 && !view->has_stamps;
    if (is_done)
        update_part(&job, 0);
    fp_mode_restore(&callers_mode);
    TRY(status);

    if (has_work && !is_done) {
        catch_up_tables(view, work);
        run_tasks(view->device, job.task_count, update_share, &job);
        advance_shared_steps(&job);
    }
    if (work->sparse_count > 0)
        apply_sparse(view, work);
    return OPTIM_OK;
}
