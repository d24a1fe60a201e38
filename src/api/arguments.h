/* Taking in the arguments that several entry points share. */
#ifndef API_ARGUMENTS_H
#define API_ARGUMENTS_H

#include "api/sized.h"
#include "core/optimizer.h"

/* Fails for a NULL optimizer too. */
static inline optim_status check_id(const optim_optimizer *optimizer, int64_t id, int32_t *slot) {
    REQUIRE(optimizer);
    return find_slot(optimizer, id, slot);
}

/* A tensor, which points at the copy of its rows if it has any. */
struct tensor_copy {
    optim_tensor tensor;
    optim_rows rows;
};

/* Element `index` of an array that is not NULL. A failure names it by `id` or by `group`. */
optim_status copy_tensor_in(const optim_tensor *tensors, int64_t index, int64_t id,
                            struct tensor_copy *copy);
optim_status copy_config_in(const optim_config *configs, int32_t index, int32_t group,
                            optim_config *copy);

/* Fails if one of the two arrays is NULL, but not empty. */
optim_status check_arrays(const optim_config *configs, int32_t config_count,
                          const optim_tensor *tensors, int64_t tensor_count);

#endif
