/* The version and the checksums, which tell our files from others and whole ones from damaged. */
#ifndef CHECKPOINT_CHECKSUM_H
#define CHECKPOINT_CHECKSUM_H

#include <inttypes.h>

#include "checkpoint/crc32.h"
#include "checkpoint/header.h"

#define OUR_PREFIX "liboptim."
#define VERSION_KEY OUR_PREFIX "version"
#define WEIGHTS_KEY OUR_PREFIX "weights"
#define HEADER_CRC_KEY OUR_PREFIX "header_crc32"
#define DATA_CRC_PREFIX OUR_PREFIX "crc32."

enum { FIRST_VERSION = 1, SECOND_VERSION, THIRD_VERSION, LATEST_VERSION = THIRD_VERSION };

enum { CRC_DIGITS = 8 };

bool is_our_key(const char *key);

/* Whether any key is ours. One damaged key must not make a file pass as another writer's. */
bool is_our_file(const struct header *header);

/* Of what the header means, not of its text, so that another program can copy the file. */
uint32_t header_crc(const struct crc_tables *tables, const struct header *header);

/* These are for our files only. */
optim_status check_header_checksum(const struct crc_tables *tables, const struct header *header,
                                   uint64_t *version);
optim_status check_data_checksum(const struct entry *entry, const char *stated, uint32_t crc);

#endif
