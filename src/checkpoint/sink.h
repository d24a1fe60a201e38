/* Where a checkpoint is written: the caller's callback, or a file that replaces another at once. */
#ifndef CHECKPOINT_SINK_H
#define CHECKPOINT_SINK_H

#include "base/os/output_file.h"

struct sink {
    const optim_io *io;
    struct output_file file;
    int64_t offset; /* of the next write */
};

/* Call close_sink whatever this returns. */
optim_status open_sink(struct sink *sink, const char *path, const optim_io *io,
                       struct attribute_scratch *scratch);
optim_status write_to(struct sink *sink, const void *bytes, size_t count);

/* A file can be written again from its start. A callback only appends. */
static inline bool can_rewind(const struct sink *sink) {
    return !sink->io;
}

static inline void rewind_sink(struct sink *sink) {
    sink->offset = 0;
}

/* Without this, closing discards a file. */
optim_status commit_sink(struct sink *sink);
void close_sink(struct sink *sink);

#endif
