/* Checks of single arguments. Each failure names the field and the value. */
#ifndef BASE_CHECK_H
#define BASE_CHECK_H

#include "base/device.h"
#include "base/error.h"

optim_status check_count(const char *field, int64_t count, int64_t most);
optim_status check_non_negative(const char *field, double value);
optim_status check_enum(const char *field, const char *type, int value, int last);

/* A buffer of `count` elements. It may be NULL only when it is empty, or optional. */
optim_status check_buffer(const char *field, const void *buffer, int64_t count, int element_bytes);
optim_status check_optional_buffer(const char *field, const void *buffer, int64_t count,
                                   int element_bytes);

/* Fails if a buffer that will be used is in memory that the device cannot use. */
optim_status check_pointer(const struct device *device, const char *field, const void *buffer,
                           int64_t count);

/* Both of those, for one value that may be absent. */
optim_status check_scalar(const struct device *device, const char *field, const void *scalar,
                          int bytes);

#endif
