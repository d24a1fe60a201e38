/* Where a checkpoint is written: the caller's callback, or a file that replaces another at once. */
#ifndef CHECKPOINT_SINK_H
#define CHECKPOINT_SINK_H

#include <limits.h>

#include "optim.h"

struct sink {
    const optim_io *io;
    int folder, file;   /* descriptors, or -1 */
    const char *name;   /* of the target, in the folder */
    char temporary[64]; /* likewise; empty unless that file exists */
    char path[PATH_MAX];
};

/* Call close_sink whatever this returns. */
optim_status open_sink(struct sink *sink, const char *path, const optim_io *io);
optim_status write_to(struct sink *sink, const void *bytes, size_t count);

/* Puts the file in its place for good. Without this, closing discards it. */
optim_status commit_sink(struct sink *sink);
void close_sink(struct sink *sink);

#endif
