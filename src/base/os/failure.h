/* Failing with the cause that a system call has left in errno. */
#ifndef BASE_OS_FAILURE_H
#define BASE_OS_FAILURE_H

#include "base/error.h"

static inline optim_status system_failure(const char *action) {
    return FAIL(OPTIM_ERROR_IO, "cannot %s: %m", action);
}

#endif
