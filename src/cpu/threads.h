/* Running tasks in parallel, on OpenMP or on the caller's threads. */
#ifndef CPU_THREADS_H
#define CPU_THREADS_H

#include "backend.h"

/* A share of this size takes several times as long as waking a team. */
enum { ELEMENTS_PER_TASK = 8192, LEAST_SHARED_ELEMENTS = 2 * ELEMENTS_PER_TASK };

int32_t thread_limit(const struct device *device);

/* How many threads it pays to use for this many elements. */
int32_t threads_for(const struct device *device, int64_t elements);

/* The same, but with several tasks for each thread if there is enough work, so that one on a slow
 * or a busy core can be relieved of some. */
int32_t tasks_for(const struct device *device, int64_t elements);

void run_in_parallel(const struct device *device, int32_t count, void (*task)(void *, int32_t),
                     void *work);

/* Calls task(work, i) for each i in [0, count). While the threads keep pace, task i goes to the
 * same one at every step, so the state stays in that thread's cache and on its memory node. */
static inline void run_tasks(const struct device *device, int32_t count,
                             void (*task)(void *, int32_t), void *work) {
    if (count == 1)
        task(work, 0);
    else
        run_in_parallel(device, count, task, work);
}

/* Where the share of task `index` starts, when `count` tasks split `total` units. */
static inline int64_t share_start(int64_t total, int32_t index, int32_t count) {
    if (index == 0 || index == count) /* a small step would notice the division */
        return index == 0 ? 0 : total;
    return total / count * index + lesser(index, total % count);
}

/* The slice in which a share that starts at `grain` begins. */
static inline int32_t slice_holding(const struct work_list *work, int64_t grain) {
    int32_t low = 0;
    for (int32_t high = work->count; high - low > 1;) {
        const int32_t middle = low + (high - low) / 2;
        if (work->grains_before[middle] <= grain)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* What one task takes of a work list's slices: the grains [from, to). */
struct task_grains {
    const struct work_list *work;
    int64_t from, to;
};

static inline struct task_grains grains_of_task(const struct work_list *work, int32_t task,
                                                int32_t task_count) {
    const int64_t total = work->grains_before[work->count];
    return (struct task_grains){work, share_start(total, task, task_count),
                                share_start(total, task + 1, task_count)};
}

#define FOR_EACH_SLICE_IN(grains, index)                                                           \
    for (int32_t index = slice_holding((grains).work, (grains).from);                              \
         (grains).work->grains_before[index] < (grains).to; (index)++)

/* The task has the elements [first_element_in, end_element_in) of a slice. */
static inline int64_t first_element_in(struct task_grains grains, int32_t index) {
    const int64_t before = grains.work->grains_before[index];
    return grains.from > before ? (grains.from - before) * GRAIN_ELEMENTS : 0;
}

static inline int64_t end_element_in(struct task_grains grains, int32_t index) {
    return lesser(grains.work->slices[index].count,
                  (grains.to - grains.work->grains_before[index]) * GRAIN_ELEMENTS);
}

#endif
