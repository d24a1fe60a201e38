/* Allocating and freeing the state of an optimizer's tensors. */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "core/plan.h"

/* Gives a tensor zeroed state of the optimizer's own, or changes nothing. */
optim_status allocate_state(struct heap *heap, struct slot *slot, struct record *record);
void release_state(struct heap *heap, struct record *record);

/* For all tensors of the groups, or for none. */
optim_status start_amsgrad(struct plan *plan, struct range groups);
void stop_amsgrad(struct plan *plan, struct range groups);

static inline bool has_state(const struct slot *slot) {
    return slot->step != NULL;
}

static inline size_t buffer_bytes(const struct slot *slot, int buffer) {
    return (size_t)(slot->count * element_bytes(slot->layout, buffer));
}

#endif
