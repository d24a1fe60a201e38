/* Checks of single arguments. Each failure names the field and the value. */
#ifndef CORE_CHECK_H
#define CORE_CHECK_H

#include "base/error.h"
#include "core/plan.h"

/* There is one version of each struct so far, so any other size is an error. */
#define CHECK_STRUCT(pointer, type)                                                                \
    ((pointer) ? check_struct_size(#type, (pointer)->size, sizeof(type))                           \
               : FAIL(OPTIM_ERROR_INVALID, "%s is NULL", #pointer))

optim_status check_struct_size(const char *type, size_t size, size_t known_size);
optim_status check_count(const char *field, int64_t count, int64_t most);
optim_status check_non_negative(const char *field, double value);
optim_status check_enum(const char *field, const char *type, int value, int last);
optim_status check_config(const optim_config *config);
optim_status check_scaling(const optim_loss_scaling *scaling);

/* A buffer of `count` elements. It may be NULL only when it is empty, or optional. */
optim_status check_buffer(const char *field, const void *buffer, int64_t count, int element_bytes);
optim_status check_optional_buffer(const char *field, const void *buffer, int64_t count,
                                   int element_bytes);

/* Checks all of a tensor but its buffers, and gives a tensor without them. */
optim_status check_description(const optim_tensor *given, const optim_config *config,
                               struct device_tensor *tensor);

/* Checks a tensor by itself, and gives its tensor and host. The host borrows name and shape. */
optim_status check_tensor(const struct plan *plan, const optim_tensor *given, int32_t id,
                          bool needs_state, struct device_tensor *tensor, struct host_tensor *host);

/* Checks a gradient for a tensor. Either argument may be NULL, or both. */
optim_status check_gradient(const struct device_tensor *tensor, void *dense, const optim_rows *rows,
                            struct gradient *gradient);

/* Fails if a buffer that will be used is in memory that the plan's device cannot reach. */
optim_status check_pointer(const struct plan *plan, const char *field, const void *buffer,
                           int64_t count);

/* That for a tensor's weights and state, and for its gradient. It may ask a driver, so it is apart
 * from check_tensor. */
optim_status check_tensor_pointers(const struct plan *plan, const struct device_tensor *tensor);
optim_status check_gradient_pointers(const struct plan *plan, const struct device_tensor *tensor,
                                     const struct gradient *gradient);

/* Looks at the step count if that needs no wait. The tensor must be within reach. */
optim_status check_step_count(const struct plan *plan, const struct device_tensor *tensor);

/* The field of optim_tensor that holds an `enum buffer`. */
const char *buffer_name(int buffer);

/* How messages refer to a tensor. */
struct tensor_label {
    char text[200];
};
struct tensor_label label_tensor(int64_t id, const char *name);

/* Passes `status` on, with the tensor named in the message if it is a failure. */
static inline optim_status with_tensor_context(optim_status status, int64_t id, const char *name) {
    if (status != OPTIM_OK)
        add_error_context("%s", label_tensor(id, name).text);
    return status;
}

/* check_config, with the group named in the message. */
optim_status check_group_config(const optim_config *config, int32_t group);

#endif
