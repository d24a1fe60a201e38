#include "cpu/tables.h"

#include "cpu/threads.h"

/* A thread's share holds at least this many small tables, so that the shares come out even. */
enum { TABLES_IN_SHARE = 4 };

struct job {
    const struct backend_view *view;
    const struct work_list *work;
    struct table_visitor visitor;
    int64_t small_cost; /* the most that a small table has */
    int64_t small_total;
    int32_t task_count;
};

/* An empty table has a step count to advance, so it too must fall in some share. */
static int64_t cost_of(const struct job *job, int32_t index) {
    return job->visitor.cost(job->view, &job->work->sparse[index]) + GRAIN_ELEMENTS;
}

static void visit_small_tables(void *argument, int32_t task) {
    const struct job *job = argument;
    const int64_t from = share_start(job->small_total, task, job->task_count);
    const int64_t to = share_start(job->small_total, task + 1, job->task_count);
    struct coefficient_cache cache;
    empty_cache(&cache);
    int64_t before = 0;
    for (int32_t index = 0; before < to; index++) {
        const int64_t cost = cost_of(job, index);
        if (cost > job->small_cost)
            continue;
        if (before >= from)
            job->visitor.visit(job->view, &job->work->sparse[index], 1, &cache);
        before += cost;
    }
}

void visit_tables(const struct backend_view *view, const struct work_list *work,
                  struct table_visitor visitor) {
    struct job job = {.view = view, .work = work, .visitor = visitor};
    int64_t total = 0;
    for (int32_t index = 0; index < work->sparse_count; index++)
        total += cost_of(&job, index);
    job.small_cost = total / threads_for(view->device, total) / TABLES_IN_SHARE;
    if (job.small_cost < LEAST_SHARED_ELEMENTS)
        job.small_cost = LEAST_SHARED_ELEMENTS;

    for (int32_t index = 0; index < work->sparse_count; index++) {
        const int64_t cost = cost_of(&job, index);
        if (cost > job.small_cost)
            visitor.visit(view, &work->sparse[index], tasks_for(view->device, cost), NULL);
        else
            job.small_total += cost;
    }
    job.task_count = threads_for(view->device, job.small_total);
    run_tasks(view->device, job.task_count, visit_small_tables, &job);
}
