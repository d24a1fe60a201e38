#include "cpu/gather.h"

#include <string.h>

#include "cpu/threads.h"

struct job {
    const struct gather *gather;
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

static void gather_share(void *argument, int32_t task) {
    const struct job *job = argument;
    const struct gather *gather = job->gather;
    const int64_t total = gather->to_bases ? blocks_to_gather(gather) : gather->rows;
    const int64_t end = share_start(total, task + 1, job->task_count);
    for (int64_t i = share_start(total, task, job->task_count); i < end; i++)
        (gather->to_bases ? gather_block : gather_row)(gather, i);
}

optim_status cpu_gather(const struct device *device, const struct gather *gather) {
    struct job job = {gather, tasks_for(device, gather->rows * gather->row_bytes)};
    run_tasks(device, job.task_count, gather_share, &job);
    return OPTIM_OK;
}
