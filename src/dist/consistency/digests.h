/* What ranks must agree on, as words that can be compared. */
#ifndef DIST_CONSISTENCY_DIGESTS_H
#define DIST_CONSISTENCY_DIGESTS_H

#include "core/optimizer.h"

static inline bool updates(const struct call *call) {
    return call->kind == STEPPING || call->kind == APPLYING;
}

static inline bool reads_gradients(const struct call *call) {
    return updates(call) || call->kind == MEASURING;
}

/* Of a collective call as a whole. The last three sum up many words, and come after their number.
 */
enum topic {
    CALL_KIND,
    BACKEND,
    CALL_ARGUMENTS,
    GROUP_COUNT,
    TENSOR_COUNT,
    STEP_OPTIONS,
    LOSS_SCALE,
    GRAD_MULTIPLIER,
    LR_MULTIPLIER,
    GIVEN_MEASUREMENT,
    GROUPS,
    TENSORS,
    DEVICE_VALUES,
    TOPICS
};

/* It covers the tensors that the call lists or that are new, and their groups. */
optim_status digest_call(const optim_optimizer *opt, const struct call *call, int64_t first_new_id,
                         uint64_t words[TOPICS]);
const char *topic_name(enum topic topic);

/* Of the work of a call whose tensors have been compared in full before: all that can have changed
 * since, but for the numbers that a GPU compares by itself. It reads nothing from the device. */
uint64_t digest_signature(const optim_optimizer *opt, const struct call *call);

/* The words that GROUPS or TENSORS sums up, and setting the error to what one of them is about. */
int64_t detail_count(const optim_optimizer *opt, enum topic topic);
uint64_t detail_word(const optim_optimizer *opt, const struct call *call, enum topic topic,
                     int64_t index);
void explain_detail(const optim_optimizer *opt, enum topic topic, int64_t index);

#endif
