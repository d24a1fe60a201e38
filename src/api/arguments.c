#include "api/arguments.h"

#include <inttypes.h>

#include "base/version.h"

optim_status check_size(const char *argument, const size_t *size, const char *type, size_t wanted) {
    if (!size)
        return FAIL(OPTIM_ERROR_INVALID, "%s is NULL", argument);
    if (*size == wanted)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID,
                "%s.size is %zu, but must be %zu: begin the struct with its _INIT or _DEFAULTS "
                "macro, and compile with the optim.h of this library, which is liboptim %s",
                type, *size, wanted, LIBRARY_VERSION);
}

optim_status check_tensor_size(const optim_tensor *tensor, int64_t id) {
    TRY(with_tensor_context(CHECK_SIZE(optim_tensor, tensor), id, NULL));
    return with_tensor_context(CHECK_OPTIONAL_SIZE(optim_rows, tensor->rows), id, tensor->name);
}

optim_status check_config_size(const optim_config *config, int32_t group) {
    const optim_status status = CHECK_SIZE(optim_config, config);
    if (status != OPTIM_OK)
        add_error_context("group %" PRId32, group);
    return status;
}

optim_status check_arrays(const optim_config *configs, int32_t config_count,
                          const optim_tensor *tensors, int64_t tensor_count) {
    if (config_count > 0)
        REQUIRE(configs);
    if (tensor_count > 0)
        REQUIRE(tensors);
    return OPTIM_OK;
}
