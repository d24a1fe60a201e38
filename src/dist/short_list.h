/* The work lists, of one bucket or one table, in which the backend gets averaged gradients. */
#ifndef DIST_SHORT_LIST_H
#define DIST_SHORT_LIST_H

#include "dist/dense/buckets.h"

struct short_list {
    struct work_list work;
    struct slice slices[BUCKET_TENSORS];
    int64_t grains_before[BUCKET_TENSORS + 1];
    struct sparse_item rows;
};

/* Takes the optimizer's settings as they are now, but with all ranks' reasons to skip and no
 * zeroing. */
void open_list(struct short_list *list, const optim_optimizer *opt, const uint32_t *skip_reasons);
void empty_list(struct short_list *list);

/* Makes these rows the whole list. */
void list_rows(struct short_list *list, const optim_optimizer *opt, struct sparse_item rows);

/* Each begins the list first, which sorts its rows. */
optim_status measure_list(struct short_list *list, optim_optimizer *opt, optim_measurement *sum);
optim_status apply_list(struct short_list *list, optim_optimizer *opt,
                        const optim_measurement *measurement);

#endif
