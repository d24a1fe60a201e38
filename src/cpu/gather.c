/* Moving rows to their places in a resized tensor. */
#include "cpu/entries.h"

#include <string.h>

#include "cpu/dispatch.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

struct job {
    const struct gather *gather;
    const struct loops *loops;
    int32_t task_count;
};

/* A row that is already right is not written, so the unused pages of a lazy table stay untouched.
 */
static void gather_row(const struct gather *gather, int64_t row) {
    const int64_t source = source_of(gather, row);
    if (source < 0)
        return;
    char *to = gather->to + row * gather->row_bytes;
    const char *from = gather->from + source * gather->row_bytes;
    if (memcmp(to, from, (size_t)gather->row_bytes) != 0)
        memcpy(to, from, (size_t)gather->row_bytes);
}

static void gather_rows(void *argument, int32_t task) {
    const struct job *job = argument;
    const int64_t rows = job->gather->rows, end = share_start(rows, task + 1, job->task_count);
    for (int64_t row = share_start(rows, task, job->task_count); row < end; row++)
        gather_row(job->gather, row);
}

static void gather_blocks(void *argument, int32_t task) {
    const struct job *job = argument;
    const int64_t blocks = divide_up(job->gather->rows * job->gather->row_width, BLOCK_ELEMENTS);
    const fp_mode callers_mode = fp_mode_enter(true);
    job->loops->gather_moments(job->gather, share_start(blocks, task, job->task_count),
                               share_start(blocks, task + 1, job->task_count));
    fp_mode_restore(&callers_mode);
}

optim_status cpu_gather(const struct device *device, const struct gather *gather) {
    struct job job = {gather, loops_for(device->isa, gather->layout),
                      tasks_for(device, units_to_gather(gather))};
    run_tasks(device, job.task_count, gather->to ? gather_rows : gather_blocks, &job);
    return OPTIM_OK;
}
