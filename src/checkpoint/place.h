/* What saving and loading share about where a checkpoint is. */
#ifndef CHECKPOINT_PLACE_H
#define CHECKPOINT_PLACE_H

#include "core/check.h"

static inline optim_status check_place(const char *path, const optim_io *io) {
    if (!path == !io)
        return FAIL(OPTIM_ERROR_INVALID, "give either path or io");
    return io ? CHECK_STRUCT(io, optim_io) : OPTIM_OK;
}

/* After a system call that set errno. */
static inline optim_status system_failure(const char *action) {
    return FAIL(OPTIM_ERROR_IO, "cannot %s: %m", action);
}

/* Passes `status` on, with the file named in the message if it is a failure. */
static inline optim_status blame_file(optim_status status, const char *path) {
    if (status != OPTIM_OK && path)
        set_error_subject("checkpoint %s", quote(path).text);
    return status;
}

#endif
