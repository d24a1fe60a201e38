/* Averaging the gradients of several ranks. */
#include "cpu/entries.h"

#include "cpu/dispatch.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

struct job {
    const struct device *device;
    const struct averages *averages;
    int32_t task_count;
};

static void average_share(void *argument, int32_t task) {
    const struct job *job = argument;
    const struct averages *averages = job->averages;
    const struct layout layout = layout_of_grad(averages->dtype);
    const struct loops *loops = loops_for(job->device->isa, layout);
    const int64_t width = averages->width, total = averages->count * width;
    const int64_t grains = divide_up(total, GRAIN_ELEMENTS);
    const int64_t from = share_start(grains, task, job->task_count) * GRAIN_ELEMENTS;
    const int64_t to =
        lesser(share_start(grains, task + 1, job->task_count) * GRAIN_ELEMENTS, total);
    const fp_mode callers_mode = fp_mode_enter(true);

    for (int64_t sum = from / width; sum * width < to; sum++) {
        const int64_t start = sum * width, *starts = &averages->starts[sum];
        loops->average(averages->values + start * dtype_bytes(working_dtype(layout)),
                       averages->grads + starts[0], starts[1] - starts[0],
                       from > start ? from - start : 0, lesser(to - start, width), averages->dtype,
                       averages->divisor);
    }
    fp_mode_restore(&callers_mode);
}

void cpu_average(const struct device *device, const struct averages *averages) {
    const int64_t total = averages->count * averages->width;
    struct job job = {device, averages, tasks_for(device, total)};
    if (total > 0)
        run_tasks(device, job.task_count, average_share, &job);
}
