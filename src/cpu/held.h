/* Measuring and updating a tensor whose gradient is its sum. */
#ifndef CPU_HELD_H
#define CPU_HELD_H

#include "cpu/loops/loops.h"

/* loops->measure for a chunk of a coded sum, which counts as a gradient in bf16. */
void measure_coded(const struct loops *loops, const struct device_tensor *tensor, int64_t first,
                   int64_t end, struct lane_sums *sums);

/* loops->update for a run of the tensor. It never zeroes the sum. */
void update_from_sum(const struct loops *loops, const struct device_tensor *tensor,
                     const struct run *run, struct coefficients coefficients);

#endif
