/* The averages of weights that a step does not update. See fused/ema.h. */
#ifndef CPU_EMA_H
#define CPU_EMA_H

#include "backend.h"

/* stamp_after_step, whatever the floating-point mode. */
double cpu_stamp_after_step(const struct backend_view *view, const struct device_tensor *tensor);

/* These two expect fp_mode_set(true). The first moves some elements by one step. */
void move_ema_of(const struct backend_view *view, const struct device_tensor *tensor, int64_t first,
                 int64_t count);
void catch_up_row(const struct backend_view *view, const struct device_tensor *tensor, int64_t row,
                  double new_stamp);

/* Comes between a step's decision and its updates: all rows of tables with a dense gradient. */
void catch_up_tables(const struct backend_view *view, const struct work_list *work);

optim_status cpu_move_averages(struct backend_view *view, const struct work_list *work,
                               const struct idle_tensors *idle);

#endif
