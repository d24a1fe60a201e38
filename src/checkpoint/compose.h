/* The header of a checkpoint that is being saved. */
#ifndef CHECKPOINT_COMPOSE_H
#define CHECKPOINT_COMPOSE_H

#include "checkpoint/crc32.h"
#include "checkpoint/parts.h"
#include "checkpoint/text.h"

struct saved_part {
    struct part part;
    int32_t slot, buffer;
    uint32_t crc;
};

struct contents {
    const optim_optimizer *opt;
    const optim_save_options *options;
    struct saved_part *parts; /* in the order of their data */
    size_t part_count;
    struct crc_tables tables;
};

/* Fails for a header that could not be loaded again. */
optim_status compose_header(const struct contents *contents, struct text *text);

#endif
