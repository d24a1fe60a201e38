/* Measuring and applying a sorted sparse gradient on the CPU. */
#ifndef CPU_SPARSE_H
#define CPU_SPARSE_H

#include "backend.h"
#include "cpu/loops/loops.h"

/* loops->measure for elements [first, end) of the merged gradient. */
void measure_merged(const struct loops *loops, const struct sparse_item *item,
                    const struct device_tensor *tensor, int64_t first, int64_t end, double scale,
                    struct lane_sums *sums);

/* Carries out the step's decision on one tensor. */
void apply_sparse(const struct backend_view *view, const struct work_list *work);

#endif
