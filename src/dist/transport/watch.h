/* Telling when exchanges that have been queued on a GPU will never end. The host may be blocked
 * meanwhile, or only replaying a graph, so the transport asks from a thread of its own. */
#ifndef DIST_TRANSPORT_WATCH_H
#define DIST_TRANSPORT_WATCH_H

#include <stdatomic.h>

#include "backend.h"

/* In pinned memory, for the GPU to write. A count of ticks is odd while exchanges are under way. */
struct signals {
    int64_t ticks;
    int64_t alarm; /* the number of a rank that will not follow this one, plus 1 */
};

struct watch {
    volatile struct signals *signals; /* NULL until exchanges can be queued */
    _Atomic int64_t host_ticks;
    _Atomic bool has_given_up;
    double timeout_seconds;

    /* For reason_to_stop alone. */
    int64_t seen_ticks;
    double seen_at;
    struct reason {
        char text[160];
    } reason;
};

/* Its text is empty if there is no alarm. */
struct reason alarm_of(const struct watch *watch);

const char *reason_to_stop(void *argument);

#endif
