#include "base/check.h"

#include <inttypes.h>
#include <math.h>

optim_status check_count(const char *field, int64_t count, int64_t most) {
    if (count >= 0 && count <= most)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %" PRId64 ", but must be from 0 to %" PRId64, field,
                count, most);
}

optim_status check_enum(const char *field, const char *type, int value, int last) {
    if (value >= 0 && value <= last)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %d, which is no %s", field, value, type);
}

optim_status check_non_negative(const char *field, double value) {
    if (isfinite(value) && value >= 0)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_INVALID, "%s is %g, but must be finite and at least 0", field, value);
}

optim_status check_optional_buffer(const char *field, const void *buffer, int64_t count,
                                   int element_bytes) {
    const uintptr_t address = (uintptr_t)buffer;
    uintptr_t bytes = 0;
    if (address & (uintptr_t)(element_bytes - 1))
        return FAIL(OPTIM_ERROR_INVALID, "%s is %#" PRIxPTR ", which is not aligned to %d bytes",
                    field, address, element_bytes);
    if (__builtin_mul_overflow(count, element_bytes, &bytes) || bytes > UINTPTR_MAX - address)
        return FAIL(OPTIM_ERROR_INVALID,
                    "%s is %#" PRIxPTR ", and %" PRId64
                    " elements from there overflow the address space",
                    field, address, count);
    return OPTIM_OK;
}

optim_status check_buffer(const char *field, const void *buffer, int64_t count, int element_bytes) {
    if (!buffer && count > 0)
        return FAIL(OPTIM_ERROR_INVALID, "%s is NULL", field);
    return check_optional_buffer(field, buffer, count, element_bytes);
}

optim_status check_pointer(const struct device *device, const char *field, const void *buffer,
                           int64_t count) {
    return buffer && count > 0 ? device->memory->check_pointer(device, field, buffer) : OPTIM_OK;
}

optim_status check_scalar(const struct device *device, const char *field, const void *scalar,
                          int bytes) {
    TRY(check_optional_buffer(field, scalar, 1, bytes));
    return check_pointer(device, field, scalar, 1);
}
