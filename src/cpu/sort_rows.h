/* Sorting the entries of sparse gradients by row, and sharing them among tasks. */
#ifndef CPU_SORT_ROWS_H
#define CPU_SORT_ROWS_H

#include "backend.h"

/* Fails for an index out of range. */
optim_status cpu_sort_rows(struct backend_view *view, struct work_list *work, int32_t *bad_slot);

/* Where the share of task `index` starts, when `count` tasks split the sorted entries. Shares are
 * whole rows, and take about equally long to update. */
int64_t first_entry_of_share(const struct sparse_item *item, int32_t index, int32_t count);

#endif
