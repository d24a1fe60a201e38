#include "dist/transport/nccl/watchdog.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { POLL_MS = 50, PATIENCE_MS = 5000, MS_IN_SECOND = 1000, NS_IN_MS = 1000000 };

struct watchdog {
    pthread_t thread;
    pthread_mutex_t lock; /* for all below */
    pthread_cond_t changed;
    ncclComm_t communicator;
    const char *(*reason_to_stop)(void *user);
    void *user;
    char error[512]; /* once it is set, only the thread may use the communicator */
    bool has_started, is_ending, has_ended, is_orphan;
};

static int64_t now_ms(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * MS_IN_SECOND + now.tv_nsec / NS_IN_MS;
}

/* -- These need the lock. */

static void await_change(struct watchdog *watchdog, int64_t until_ms) {
    const struct timespec until = {until_ms / MS_IN_SECOND, until_ms % MS_IN_SECOND * NS_IN_MS};
    pthread_cond_timedwait(&watchdog->changed, &watchdog->lock, &until);
}

static const char *recorded_error(const struct watchdog *watchdog) {
    return watchdog->error[0] ? watchdog->error : NULL;
}

static void record_error(struct watchdog *watchdog, const char *first, const char *second) {
    if (!recorded_error(watchdog))
        (void)snprintf(watchdog->error, sizeof watchdog->error, "%s%s%s", first,
                       *second ? ": " : "", second);
    pthread_cond_broadcast(&watchdog->changed);
}

static void note_result(struct watchdog *watchdog, ncclResult_t result) {
    if (result != ncclSuccess && result != ncclInProgress)
        record_error(watchdog, ncclGetErrorString(result),
                     ncclGetLastError(watchdog->communicator));
}

static ncclResult_t state_of(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(communicator, &state);
    return asked == ncclSuccess ? state : asked;
}

/* Returns whether all is well so far, but NCCL has yet to queue the latest call. */
static bool poll_once(struct watchdog *watchdog) {
    if (recorded_error(watchdog) || !watchdog->communicator)
        return false;
    const char *reason = watchdog->reason_to_stop ? watchdog->reason_to_stop(watchdog->user) : NULL;
    const ncclResult_t state = state_of(watchdog->communicator);
    if (reason)
        record_error(watchdog, reason, "");
    note_result(watchdog, state);
    return state == ncclInProgress && !recorded_error(watchdog);
}

static const char *settle(struct watchdog *watchdog) {
    while (poll_once(watchdog))
        sched_yield();
    return recorded_error(watchdog);
}

static const char *unlock_with(struct watchdog *watchdog, const char *error) {
    pthread_mutex_unlock(&watchdog->lock);
    return error;
}

/* -- The thread. */

static void free_watchdog(struct watchdog *watchdog) {
    pthread_cond_destroy(&watchdog->changed);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

/* It flushes what other ranks may still be receiving, but needs them to be there. */
static bool finalizes(ncclComm_t communicator) {
    const int64_t deadline = now_ms() + PATIENCE_MS / 2;
    ncclResult_t state = ncclCommFinalize(communicator);
    if (state != ncclSuccess && state != ncclInProgress)
        return false;
    while ((state = state_of(communicator)) == ncclInProgress && now_ms() < deadline)
        sched_yield();
    return state == ncclSuccess;
}

static void *keep_watch(void *argument) {
    struct watchdog *watchdog = argument;
    /* Or what NCCL does on this thread would break a capture on any other. */
    (void)cudaThreadExchangeStreamCaptureMode(
        &(enum cudaStreamCaptureMode){cudaStreamCaptureModeRelaxed});
    pthread_mutex_lock(&watchdog->lock);
    watchdog->has_started = true;
    pthread_cond_broadcast(&watchdog->changed);
    while (!watchdog->is_ending && !recorded_error(watchdog)) {
        await_change(watchdog, now_ms() + POLL_MS);
        poll_once(watchdog);
    }
    const bool is_sound = !recorded_error(watchdog);
    ncclComm_t communicator = watchdog->communicator;
    pthread_mutex_unlock(&watchdog->lock);

    if (communicator)
        (void)(is_sound && finalizes(communicator) ? ncclCommDestroy : ncclCommAbort)(communicator);

    pthread_mutex_lock(&watchdog->lock);
    const bool is_orphan = watchdog->is_orphan;
    watchdog->has_ended = true;
    pthread_cond_broadcast(&watchdog->changed);
    pthread_mutex_unlock(&watchdog->lock);
    if (is_orphan)
        free_watchdog(watchdog);
    return NULL;
}

/* -- For the optimizer's thread. */

struct watchdog *start_watchdog(void) {
    struct watchdog *watchdog = calloc(1, sizeof *watchdog);
    pthread_condattr_t steady;
    if (!watchdog)
        return NULL;
    pthread_mutex_init(&watchdog->lock, NULL);
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&watchdog->changed, &steady);
    pthread_condattr_destroy(&steady);
    if (pthread_create(&watchdog->thread, NULL, keep_watch, watchdog) != 0) {
        free_watchdog(watchdog);
        return NULL;
    }
    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->has_started)
        pthread_cond_wait(&watchdog->changed, &watchdog->lock);
    pthread_mutex_unlock(&watchdog->lock);
    return watchdog;
}

const char *adopt(struct watchdog *watchdog, ncclComm_t communicator, int *rank_count) {
    pthread_mutex_lock(&watchdog->lock);
    watchdog->communicator = communicator;
    if (!settle(watchdog))
        note_result(watchdog, ncclCommCount(communicator, rank_count));
    return unlock_with(watchdog, recorded_error(watchdog));
}

void ask_for_reasons(struct watchdog *watchdog, const char *(*reason_to_stop)(void *), void *user) {
    pthread_mutex_lock(&watchdog->lock);
    watchdog->reason_to_stop = reason_to_stop;
    watchdog->user = user;
    pthread_mutex_unlock(&watchdog->lock);
}

const char *error_of(struct watchdog *watchdog) {
    pthread_mutex_lock(&watchdog->lock);
    return unlock_with(watchdog, settle(watchdog));
}

const char *run_group(struct watchdog *watchdog, ncclResult_t (*calls)(ncclComm_t, const void *),
                      const void *argument) {
    pthread_mutex_lock(&watchdog->lock);
    if (!recorded_error(watchdog))
        note_result(watchdog, ncclGroupStart());
    if (!recorded_error(watchdog)) {
        note_result(watchdog, calls(watchdog->communicator, argument));
        note_result(watchdog, ncclGroupEnd());
    }
    return unlock_with(watchdog, settle(watchdog));
}

const char *give_up(struct watchdog *watchdog, const char *who, const char *why) {
    pthread_mutex_lock(&watchdog->lock);
    record_error(watchdog, who, why);
    return unlock_with(watchdog, recorded_error(watchdog));
}

bool drains(cudaStream_t stream) {
    const int64_t deadline = now_ms() + PATIENCE_MS;
    while (cudaStreamQuery(stream) == cudaErrorNotReady) {
        if (now_ms() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

/* NCCL lets go of a communicator only once the graphs that use it are gone, and the caller may mean
 * to destroy those after this. So the thread gets a little time, and is then left to it. */
void end_watchdog(struct watchdog *watchdog) {
    const int64_t deadline = now_ms() + PATIENCE_MS;
    const pthread_t thread = watchdog->thread;
    pthread_mutex_lock(&watchdog->lock);
    poll_once(watchdog);
    watchdog->reason_to_stop = NULL;
    watchdog->is_ending = true;
    pthread_cond_broadcast(&watchdog->changed);
    while (!watchdog->has_ended && now_ms() < deadline)
        await_change(watchdog, deadline);
    const bool is_orphan = watchdog->is_orphan = !watchdog->has_ended;
    pthread_mutex_unlock(&watchdog->lock);
    if (is_orphan) {
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    free_watchdog(watchdog);
}
