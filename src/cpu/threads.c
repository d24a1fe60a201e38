#include "cpu/threads.h"

#ifdef _OPENMP

#include <omp.h>

#include "base/os/fork.h"

static int32_t own_thread_limit(int32_t requested) {
    return requested ? requested : omp_get_max_threads();
}

/* The team may be smaller than asked for, as it is inside the caller's own parallel region. */
static void run_team(int32_t count, void (*task)(void *, int32_t), void *work) {
#pragma omp parallel for num_threads(count) schedule(static, 1)
    for (int32_t index = 0; index < count; index++)
        task(work, index);
}

static void run_on_own_threads(int32_t count, void (*task)(void *, int32_t), void *work) {
    if (!is_forked_child()) {
        run_team(count, task, work);
        return;
    }
    /* libgomp would wait for ever on its pool, whose threads stayed in the parent. It never takes
     * a nested team from the pool. */
#pragma omp parallel num_threads(1)
    run_team(count, task, work);
}

#else

static int32_t own_thread_limit(int32_t requested) {
    (void)requested;
    return 1;
}

static void run_on_own_threads(int32_t count, void (*task)(void *, int32_t), void *work) {
    for (int32_t index = 0; index < count; index++)
        task(work, index);
}

#endif

int32_t thread_limit(const struct device *device) {
    return device->parallel_for ? device->threads : own_thread_limit(device->threads);
}

int32_t tasks_for(const struct device *device, int64_t elements) {
    if (elements < LEAST_SHARED_ELEMENTS)
        return 1;
    return (int32_t)lesser(elements / ELEMENTS_PER_TASK, thread_limit(device));
}

void run_tasks(const struct device *device, int32_t count, void (*task)(void *, int32_t),
               void *work) {
    if (count == 1)
        task(work, 0);
    else if (device->parallel_for)
        device->parallel_for(device->parallel_for_user, count, task, work);
    else
        run_on_own_threads(count, task, work);
}
