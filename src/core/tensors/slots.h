/* The places of an optimizer's tensors in its tables, and the members of each group. */
#ifndef CORE_TENSORS_SLOTS_H
#define CORE_TENSORS_SLOTS_H

#include "core/plan.h"

/* Makes room for the next group, and gives it no members. */
optim_status reserve_members(struct plan *plan);

/* Puts a tensor in the next slot, for which there is room, and uses its id up. */
void fill_slot(struct plan *plan, const struct device_tensor *tensor,
               const struct host_tensor *host);

/* The tensor's state has been freed. What its description points at stays until gaps are closed. */
void vacate_slot(struct plan *plan, int32_t slot);

void change_membership(struct plan *plan, int32_t slot, int32_t group);

/* Gives the first `capacity`, and returns how many there are. */
int64_t list_ids(const struct plan *plan, int64_t *ids, int64_t capacity);

/* Does so once they are half of the slots, which shares its cost among the removals. */
void close_gaps(struct plan *plan);

/* The next slot of a tensor that is in one group, or in any of all groups. -1 is both the start and
 * the end. */
int32_t next_member(const struct plan *plan, struct range groups, int32_t slot);

#define FOR_EACH_MEMBER(plan, groups, slot)                                                        \
    for (int32_t slot = -1; ((slot) = next_member(plan, groups, slot)) >= 0;)

#endif
