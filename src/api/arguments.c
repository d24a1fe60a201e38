#include "api/arguments.h"

#include <inttypes.h>

optim_status copy_tensor_in(const optim_tensor *tensors, int64_t index, int64_t id,
                            struct tensor_copy *copy) {
    TRY(with_tensor_context(COPY_ELEMENT_IN(optim_tensor, tensors, index, &copy->tensor), id,
                            NULL));
    const optim_rows *rows = copy->tensor.rows;
    if (!rows)
        return OPTIM_OK;
    copy->tensor.rows = &copy->rows;
    return with_tensor_context(COPY_IN(optim_rows, rows, &copy->rows), id, copy->tensor.name);
}

optim_status copy_config_in(const optim_config *configs, int32_t index, int32_t group,
                            optim_config *copy) {
    const optim_status status = COPY_ELEMENT_IN(optim_config, configs, index, copy);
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
