#include "dist/transport/watch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/os/clock.h"

struct reason alarm_of(const struct watch *watch) {
    struct reason reason = {""};
    const int64_t alarm = watch->signals ? watch->signals->alarm : 0;
    if (alarm != 0)
        (void)snprintf(reason.text, sizeof reason.text,
                       "rank %" PRId64 " has failed, or has not made the same call on the same "
                       "tensors as this one",
                       alarm - 1);
    return reason;
}

static bool has_timed_out(struct watch *watch) {
    const int64_t on_gpu = watch->signals ? watch->signals->ticks : 0, on_host = watch->host_ticks;
    const double now = steady_seconds();
    if (on_gpu + on_host != watch->seen_ticks || (on_gpu % 2 == 0 && on_host % 2 == 0)) {
        watch->seen_ticks = on_gpu + on_host;
        watch->seen_at = now;
    }
    return now - watch->seen_at > watch->timeout_seconds;
}

const char *reason_to_stop(void *argument) {
    struct watch *watch = argument;
    watch->reason = alarm_of(watch);
    if (watch->reason.text[0])
        return watch->reason.text;
    if (watch->has_given_up)
        return "this rank has given up";
    if (!has_timed_out(watch))
        return NULL;
    (void)snprintf(watch->reason.text, sizeof watch->reason.text,
                   "another rank has not answered within timeout_seconds, %g",
                   watch->timeout_seconds);
    return watch->reason.text;
}
