/* Tells quickly that some memory is no gradient's.
 *
 * It covers all gradients, and perhaps earlier ones. Few programs ever ask, so it is made on
 * demand, and dropped once keeping it up has cost as much as making it. */
#ifndef CORE_TENSORS_GRADIENT_FILTER_H
#define CORE_TENSORS_GRADIENT_FILTER_H

#include "core/tensors/spans.h"

/* Zeroed, it has not been made. */
struct gradient_filter {
    struct span_tree covered;
    int64_t changes_left; /* 0 if it is not kept up */
};

/* Call it whenever a tensor gets a gradient. */
void note_gradient(struct gradient_filter *filter, struct heap *heap,
                   const struct tensor_table *all, int32_t slot);

optim_status may_be_gradient(struct gradient_filter *filter, struct heap *heap,
                             const struct tensor_table *all, struct span span, bool *may_be);

#endif
