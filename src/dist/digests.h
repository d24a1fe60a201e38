/* What ranks must agree on, as words that can be compared. */
#ifndef DIST_DIGESTS_H
#define DIST_DIGESTS_H

#include "core/plan.h"

/* Of a joint call as a whole. The last two sum up many words, and come after how many those are. */
enum topic {
    CALL_KIND,
    CALL_ARGUMENTS,
    GROUP_COUNT,
    TENSOR_COUNT,
    STEP_OPTIONS,
    LOSS_SCALE,
    GRAD_MULTIPLIER,
    GIVEN_MEASUREMENT,
    GROUPS,
    TENSORS,
    TOPICS
};

/* It covers the tensors that the call lists or that are new, and their groups. */
optim_status digest_call(const struct plan *plan, const struct call *call, int64_t first_new_id,
                         uint64_t words[TOPICS]);
const char *topic_name(enum topic topic);

/* The words that GROUPS or TENSORS sums up, and setting the error to what one of them is about. */
int64_t detail_count(const struct plan *plan, enum topic topic);
uint64_t detail_word(const struct plan *plan, const struct call *call, enum topic topic,
                     int64_t index);
void explain_detail(const struct plan *plan, enum topic topic, int64_t index);

#endif
