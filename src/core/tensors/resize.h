/* Giving a tensor other rows, with their state. */
#ifndef CORE_TENSORS_RESIZE_H
#define CORE_TENSORS_RESIZE_H

#include "core/optimizer.h"

optim_status resize_tensor(optim_optimizer *opt, int32_t slot, const optim_new_rows *rows);

#endif
