/* Allocating and freeing the state of an optimizer's tensors. */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "core/plan.h"

/* Gives a tensor zeroed state of the optimizer's own, or changes nothing. */
optim_status allocate_state(struct heap *heap, struct slot *slot, struct record *record);
void release_state(struct heap *heap, struct record *record);

/* Undoes allocate_state. */
void take_state_back(struct heap *heap, struct slot *slot, struct record *record);

/* The same for moment2_max alone, when AMSGrad is turned on or off. */
optim_status allocate_maximum(struct heap *heap, struct slot *slot, struct record *record);
void release_maximum(struct heap *heap, struct record *record);

/* Gives one buffer a block of its own, and points the slot at it. */
optim_status allocate_apart(struct heap *heap, struct slot *slot, int buffer, struct block *block);

/* Where that buffer starts in its block. */
void *state_in(const struct block *block, const struct slot *slot, int buffer);

static inline bool has_state(const struct slot *slot) {
    return slot->step != NULL;
}

#endif
