#include "cpu/ema.h"

#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

static void move_by(const struct backend_view *view, const struct device_tensor *tensor,
                    int64_t first, int64_t count, double share) {
    const struct buffers at = buffers_from(tensor, first);
    loops_for(view->device->isa, tensor->layout)->move_ema(&at, count, tensor->layout, share);
}

/* These are not inlined, so that none of their arithmetic moves across a change of mode. */

static __attribute__((noinline)) double find_stamp(const struct backend_view *view,
                                                   const struct device_tensor *tensor) {
    return stamp_after_step(tensor, view->configs);
}

__attribute__((noinline)) void move_ema_of(const struct backend_view *view,
                                           const struct device_tensor *tensor, int64_t first,
                                           int64_t count) {
    move_by(view, tensor, first, count, 1 - view->configs[tensor->group].ema_decay);
}

__attribute__((noinline)) void catch_up_row(const struct backend_view *view,
                                            const struct device_tensor *tensor, int64_t row,
                                            double new_stamp) {
    move_by(view, tensor, row * tensor->row_width, tensor->row_width,
            share_since(tensor->ema_stamps[row], *tensor->ema_clock));
    tensor->ema_stamps[row] = new_stamp;
}

double cpu_stamp_after_step(const struct backend_view *view, const struct device_tensor *tensor) {
    const fp_mode callers_mode = fp_mode_enter(false);
    const double stamp = find_stamp(view, tensor);
    fp_mode_restore(&callers_mode);
    return stamp;
}

struct table_job {
    const struct backend_view *view;
    const struct device_tensor *tensor;
    int32_t task_count;
};

static void catch_up_share(void *argument, int32_t task) {
    const struct table_job *job = argument;
    const int64_t rows = row_count_of(job->tensor);
    const int64_t end = share_start(rows, task + 1, job->task_count);
    const double stamp = cpu_stamp_after_step(job->view, job->tensor);
    const fp_mode callers_mode = fp_mode_enter(true);
    for (int64_t row = share_start(rows, task, job->task_count); row < end; row++)
        catch_up_row(job->view, job->tensor, row, stamp);
    fp_mode_restore(&callers_mode);
}

void catch_up_tables(const struct backend_view *view, const struct work_list *work) {
    for (int32_t i = 0; view->has_stamps && i < work->count; i++) {
        const struct slice *slice = &work->slices[i];
        const struct device_tensor *tensor = &view->tensors[slice->slot];
        if (!has_stamps(tensor) || slice->first > 0 || is_skipped(view, slice->slot))
            continue;
        struct table_job job = {view, tensor, tasks_for(view->device, tensor->count)};
        run_tasks(view->device, job.task_count, catch_up_share, &job);
    }
}

/* The tensors lie end to end, and each task has an equal share of their grains. */
struct idle_job {
    const struct backend_view *view;
    const struct device_tensor *tensors[IDLE_AT_ONCE];
    int64_t grains;
    int32_t task_count;
};

static void move_share(void *argument, int32_t task) {
    const struct idle_job *job = argument;
    int64_t from = share_start(job->grains, task, job->task_count);
    int64_t to = share_start(job->grains, task + 1, job->task_count);
    const fp_mode callers_mode = fp_mode_enter(true);
    for (const struct device_tensor *const *each = job->tensors; to > 0 && *each; each++) {
        const int64_t first = from > 0 ? from * GRAIN_ELEMENTS : 0;
        const int64_t end = lesser(to * GRAIN_ELEMENTS, (*each)->count);
        if (first < end)
            move_ema_of(job->view, *each, first, end - first);
        from -= grains_in((*each)->count);
        to -= grains_in((*each)->count);
    }
    fp_mode_restore(&callers_mode);
}

optim_status cpu_move_averages(struct backend_view *view, const struct work_list *work,
                               const struct idle_tensors *idle) {
    (void)work;
    struct control *control = control_of(view);
    if (control->decision.skip_reasons)
        return OPTIM_OK;
    struct idle_job job = {.view = view};
    for (int32_t i = 0, moved = 0; i < idle->count; i++) {
        const struct device_tensor *tensor = &view->tensors[idle->slots[i]];
        if (has_stamps(tensor)) {
            *tensor->ema_clock = cpu_stamp_after_step(view, tensor);
        } else if (!idle->if_skipped_alone || is_skipped(view, idle->slots[i])) {
            job.tensors[moved++] = tensor;
            job.grains += grains_in(tensor->count);
        }
    }
    job.task_count = tasks_for(view->device, job.grains * GRAIN_ELEMENTS);
    if (job.grains > 0)
        run_tasks(view->device, job.task_count, move_share, &job);
    if (idle->all_have_started)
        control->starts_ema = 0;
    return OPTIM_OK;
}
