/* Allocating and freeing the state of an optimizer's tensors. */
#ifndef CORE_STATE_ALLOCATE_H
#define CORE_STATE_ALLOCATE_H

#include "core/tensors/host_tensor.h"

/* Gives a tensor zeroed state of the optimizer's own, or changes nothing. */
optim_status allocate_state(struct heap *heap, struct device_tensor *tensor,
                            struct host_tensor *host);
void release_state(struct heap *heap, struct device_tensor *tensor, struct host_tensor *host);

/* For a copy of a descriptor that is to get state of its own. It frees nothing. */
void disown_state(struct host_tensor *host);

/* Allocating and releasing one kind that comes, goes or changes its format during a run. */
optim_status allocate_kind(struct heap *heap, struct device_tensor *tensor,
                           struct host_tensor *host, const struct state_kind *kind);
void release_kind(struct heap *heap, struct host_tensor *host, const struct state_kind *kind);

/* Where the optimizer keeps one of a tensor's buffers. */
enum place home_of(const struct heap *heap, const struct host_tensor *host, int buffer);

/* Where a kind starts in an allocation that it has to itself. NULL if that is empty. */
void *state_in(const struct allocation *apart, const struct device_tensor *tensor,
               const struct state_kind *kind);

#endif
