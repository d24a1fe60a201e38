/* What saving and loading share about where a checkpoint is. */
#ifndef CHECKPOINT_LOCATION_H
#define CHECKPOINT_LOCATION_H

#include "base/error.h"

static inline optim_status check_location(const char *path, const optim_io *io) {
    if (!path == !io)
        return FAIL(OPTIM_ERROR_INVALID, "give either path or io");
    return OPTIM_OK;
}

/* Passes `status` on, with the file named in the message if it is a failure. */
static inline optim_status with_file_context(optim_status status, const char *path) {
    if (status != OPTIM_OK && path)
        add_error_context("checkpoint %s", quote(path).text);
    return status;
}

#endif
