/* The checks of arguments that several entry points share. */
#ifndef API_ARGUMENTS_H
#define API_ARGUMENTS_H

#include "core/optimizer.h"

/* Fails for NULL, and for a struct whose `size` is not that of this release's header. Nothing else
 * of a caller's struct may be read or written before this has passed. */
optim_status check_size(const char *argument, const size_t *size, const char *type, size_t wanted);

#define CHECK_SIZE(type, given)                                                                    \
    check_size(#given, (const size_t *)(const type *){given}, #type, sizeof(type))
#define CHECK_OPTIONAL_SIZE(type, given) ((given) ? CHECK_SIZE(type, given) : OPTIM_OK)

/* Those of a tensor and its rows, and of a config. A failure names the `id` or the `group`. */
optim_status check_tensor_size(const optim_tensor *tensor, int64_t id);
optim_status check_config_size(const optim_config *config, int32_t group);

/* Fails if one of the two arrays is NULL, but not empty. */
optim_status check_arrays(const optim_config *configs, int32_t config_count,
                          const optim_tensor *tensors, int64_t tensor_count);

/* Fails for a NULL optimizer too. */
static inline optim_status check_id(const optim_optimizer *optimizer, int64_t id, int32_t *slot) {
    REQUIRE(optimizer);
    return find_slot(optimizer, id, slot);
}

#endif
