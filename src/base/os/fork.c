#include "base/os/fork.h"

#ifdef _WIN32

bool is_forked_child(void) {
    return false;
}

#else

#include <pthread.h>

/* Written only in a new child, while it has one thread. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

bool is_forked_child(void) {
    return forked;
}

#endif
