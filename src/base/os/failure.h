/* Failing with the cause that a system call has left in errno, or in GetLastError(). */
#ifndef BASE_OS_FAILURE_H
#define BASE_OS_FAILURE_H

#include "base/error.h"

void set_system_error(const char *action);

static inline optim_status system_failure(const char *action) {
    set_system_error(action);
    return OPTIM_ERROR_IO;
}

#endif
