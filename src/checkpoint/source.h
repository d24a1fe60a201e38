/* A checkpoint that is open for reading, with its header checked. */
#ifndef CHECKPOINT_SOURCE_H
#define CHECKPOINT_SOURCE_H

#include "base/os/input_file.h"
#include "checkpoint/crc32.h"
#include "checkpoint/header.h"

struct source {
    struct heap *heap;
    const optim_io *io;
    struct input_file file;
    int64_t length, data_start;
    struct allocation text;
    struct allocation windows; /* of a file, for its small entries */
    struct header header;
    uint64_t version; /* 0 unless it is ours */
    bool is_ours;
    struct crc_tables tables;
};

/* Call close_source whatever this returns. */
optim_status open_source(struct source *source, struct heap *heap, const char *path,
                         const optim_io *io);
/* The same for a file whose data may be missing. */
optim_status open_header(struct source *source, struct heap *heap, const char *path);
void close_source(struct source *source);

optim_status read_at(const struct source *source, int64_t offset, void *bytes, size_t count);

/* `offset` is from the start of the entry's data. */
optim_status read_entry(const struct source *source, const struct entry *entry, int64_t offset,
                        void *bytes, size_t count);

/* Reads all data and compares it with the checksums, if there are any. `chunk` has IO_BYTES. */
optim_status verify_data(const struct source *source, char *chunk);

#endif
