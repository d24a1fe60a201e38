#include "cpu/threads.h"

#include <stdatomic.h>

#include "base/os/clock.h"
#include "cpu/pacing.h"

enum {
    /* Starting on a task takes about 2% as long as this many elements. */
    LEAST_SPARE_TASK_ELEMENTS = 65536,
    MOST_TASKS_IN_SHARE = 16,
    /* Memory is saturated long before, and the shares must fit the stack. */
    MOST_SHARES = 256,
    /* In nanoseconds. A look at another core's cache line can take 1% of this. */
    LEAST_TIME_TO_HELP = 30000,
    /* A share's `taken` is a sum of these. */
    FROM_FRONT = 1,
    FROM_BACK = 1 << 16
};

/* A thread takes the tasks of its own share from the front, and then what is left of the others'
 * from the back. So only a thread that is behind by a whole task loses any. */
struct region {
    void (*task)(void *, int32_t);
    void *work;
    int32_t task_count, thread_count;
    struct share *shares;
};

/* Runs what it can take of a share, and returns how many tasks that was. */
static int32_t take_tasks(const struct region *region, int32_t share, int side) {
    const int32_t first = (int32_t)share_start(region->task_count, share, region->thread_count);
    const int32_t end = (int32_t)share_start(region->task_count, share + 1, region->thread_count);
    atomic_int *shared = &region->shares[share].taken;
    int32_t done = 0;
    for (int taken = *shared; taken % FROM_BACK + taken / FROM_BACK < end - first;) {
        if (!atomic_compare_exchange_weak(shared, &taken, taken + side))
            continue;
        region->task(region->work,
                     side == FROM_FRONT ? first + taken % FROM_BACK : end - 1 - taken / FROM_BACK);
        taken += side;
        done++;
    }
    return done;
}

/* The first task of a share is always its owner's. So a small region needs no atomic operation. */
static void run_share(void *argument, int32_t own) {
    const struct region *region = argument;
    const int32_t threads = region->thread_count;
    const int64_t start = steady_nanoseconds();
    region->task(region->work, (int32_t)share_start(region->task_count, own, threads));
    const bool has_more = region->task_count > threads;
    int32_t done = 1 + (has_more ? take_tasks(region, own, FROM_FRONT) : 0);
    int64_t time = steady_nanoseconds() - start;
    if (has_more && time > LEAST_TIME_TO_HELP) {
        for (int32_t i = 1; i < threads; i++)
            done += take_tasks(region, (own + i) % threads, FROM_BACK);
        time = steady_nanoseconds() - start;
    }
    region->shares[own].tasks = done;
    region->shares[own].time = time;
}

static void divide_among(struct region *region, int32_t threads) {
    region->thread_count = threads;
    for (int32_t i = 0; region->task_count > threads && i < threads; i++)
        atomic_init(&region->shares[i].taken, FROM_FRONT);
}

#ifdef _OPENMP

#include <omp.h>

#include "base/os/fork.h"

static int32_t own_thread_limit(int32_t requested) {
    return requested ? requested : omp_get_max_threads();
}

/* The team may be smaller than asked for, as it is inside the caller's own parallel region. Its
 * threads get the fields themselves, since each pointer that they follow is a miss in the cache. */
static void run_team(const struct region *region) {
    void (*const task)(void *, int32_t) = region->task;
    void *const work = region->work;
    const int32_t tasks = region->task_count, threads = region->thread_count;
    struct share *const shares = region->shares;
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int32_t index = 0; index < threads; index++)
        run_share(&(struct region){task, work, tasks, threads, shares}, index);
}

static void run_shares(struct region *region) {
    if (!is_forked_child()) {
        run_team(region);
        return;
    }
    /* libgomp would wait for ever on its pool, whose threads stayed in the parent. It never takes
     * a nested team from the pool. */
#pragma omp parallel num_threads(1)
    run_team(region);
}

#else

static int32_t own_thread_limit(int32_t requested) {
    (void)requested;
    return 1;
}

static void run_shares(struct region *region) {
    run_share(region, 0);
}

#endif

static void run_on_own_threads(struct region *region, int32_t wanted) {
    /* OpenMP's pool belongs to the calling thread, whichever optimizer it steps. */
    static _Thread_local struct pacing pacing = FRESH_PACING;
    const int32_t threads = paced_threads(&pacing, region->task_count, wanted);
    const int64_t start = steady_nanoseconds();
    if (threads > 1) {
        divide_among(region, threads);
        run_shares(region);
    }
    for (int32_t index = 0; threads == 1 && index < region->task_count; index++)
        region->task(region->work, index);
    note_region(&pacing, &(struct outcome){steady_nanoseconds() - start, region->task_count,
                                           threads, region->shares});
}

int32_t thread_limit(const struct device *device) {
    const int32_t asked =
        device->parallel_for ? device->threads : own_thread_limit(device->threads);
    return (int32_t)lesser(asked, MOST_SHARES);
}

int32_t threads_for(const struct device *device, int64_t elements) {
    if (elements < LEAST_SHARED_ELEMENTS)
        return 1;
    return (int32_t)lesser(elements / ELEMENTS_PER_TASK, thread_limit(device));
}

int32_t tasks_for(const struct device *device, int64_t elements) {
    const int32_t threads = threads_for(device, elements);
    if (threads == 1)
        return 1;
    const int64_t each = elements / threads / LEAST_SPARE_TASK_ELEMENTS;
    return threads * (int32_t)(each > 1 ? lesser(each, MOST_TASKS_IN_SHARE) : 1);
}

void run_in_parallel(const struct device *device, int32_t count, void (*task)(void *, int32_t),
                     void *work) {
    const int32_t threads = (int32_t)lesser(count, thread_limit(device));
    struct share shares[MOST_SHARES];
    struct region region = {task, work, count, .shares = shares};
    if (!device->parallel_for) {
        run_on_own_threads(&region, threads);
        return;
    }
    divide_among(&region, threads);
    device->parallel_for(device->parallel_for_user, threads, run_share, &region);
}
