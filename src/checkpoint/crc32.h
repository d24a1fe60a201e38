/* The CRC-32 of zlib. */
#ifndef CHECKPOINT_CRC32_H
#define CHECKPOINT_CRC32_H

#include <stddef.h>
#include <stdint.h>

/* Made for each save or load, since the library has no mutable globals. */
struct crc_tables {
    uint32_t of[8][256];
};

void make_crc_tables(struct crc_tables *tables);

/* Start with a `crc` of 0. */
uint32_t extend_crc(const struct crc_tables *tables, uint32_t crc, const void *bytes, size_t count);

#endif
