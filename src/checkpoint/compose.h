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
    size_t crc_place; /* in the text */
};

struct contents {
    const optim_optimizer *opt;
    const optim_save_options *options;
    struct saved_part *parts; /* in the order of their data */
    size_t part_count;
    struct crc_tables tables;

    struct text text;
    struct allocation copy; /* of the text, which `header` points into */
    struct header header;
};

/* Leaves zeros for the checksums. Fails for a header that could not be loaded again. Call
 * release_composed whatever it returns. */
optim_status compose_header(struct contents *contents);
void release_composed(struct contents *contents);

/* Once the parts have theirs. */
void fill_in_checksums(struct contents *contents);

#endif
