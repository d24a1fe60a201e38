/* The places of an optimizer's tensors in its tables, and the members of each group. */
#ifndef CORE_TENSORS_SLOTS_H
#define CORE_TENSORS_SLOTS_H

#include "core/optimizer.h"

/* Makes room for the next group, and gives it no members. */
optim_status reserve_members(optim_optimizer *opt);

/* Puts a tensor in the next slot, for which there is room, and uses its id up. */
void fill_slot(optim_optimizer *opt, const struct device_tensor *tensor,
               const struct host_tensor *host);

/* The tensor's state has been freed. What its description points at stays until gaps are closed. */
void vacate_slot(optim_optimizer *opt, int32_t slot);

void change_membership(optim_optimizer *opt, int32_t slot, int32_t group);

/* Gives the first `capacity`, and returns how many there are. */
int64_t list_ids(const optim_optimizer *opt, int64_t *ids, int64_t capacity);

/* Does so once they are half of the slots, which shares its cost among the removals. */
void close_gaps(optim_optimizer *opt);

/* The next slot of a tensor that is in one group, or in any of all groups. -1 is both the start and
 * the end. */
int32_t next_member(const optim_optimizer *opt, struct range groups, int32_t slot);

#define FOR_EACH_MEMBER(opt, groups, slot)                                                         \
    for (int32_t slot = -1; ((slot) = next_member(opt, groups, slot)) >= 0;)

#endif
