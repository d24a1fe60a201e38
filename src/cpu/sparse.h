/* Sparse gradients on the CPU. Repeated rows are summed as they are needed, in a tile on the stack.
 */
#ifndef CPU_SPARSE_H
#define CPU_SPARSE_H

#include "base/backend.h"
#include "cpu/loops.h"

/* Fails for an index out of range. */
optim_status cpu_sort_rows(struct engine *engine, struct work_list *work, int32_t *bad_slot);

/* loops->measure for elements [first, end) of the merged gradient. */
void measure_merged(const struct loops *loops, const struct sparse_item *item,
                    const struct slot *slot, int64_t first, int64_t end, double scale,
                    struct lane_sums *sums);

/* Carries out the step's decision on one tensor. */
void apply_sparse(const struct engine *engine, const struct sparse_item *item);

#endif
