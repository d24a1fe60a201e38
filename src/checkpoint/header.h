/* A safetensors header, parsed and checked against the format's rules. */
#ifndef CHECKPOINT_HEADER_H
#define CHECKPOINT_HEADER_H

#include "base/heap.h"

#define METADATA_NAME "__metadata__"

enum {
    LENGTH_BYTES = 8, /* before the header, to give its length */
    MOST_HEADER_BYTES = 100000000
};

/* The dtypes that a checkpoint uses. The first four are optim_dtype's. */
enum { OTHER_DTYPE, DTYPE_I64 = OPTIM_BF16 + 1, DTYPE_I32, DTYPE_I16, DTYPE_I8, DTYPE_U8, DTYPES };

const char *dtype_name(int dtype);
int dtype_width(int dtype);

static inline bool is_real(int dtype) {
    return dtype >= OPTIM_F32 && dtype <= OPTIM_BF16;
}

struct entry {
    const char *name;
    const char *dtype_name;
    int64_t begin, end; /* from the start of the data */
    int64_t count;
    int64_t shape[OPTIM_MAX_DIMS]; /* the first extents, if there are more */
    int32_t dims;
    int32_t dtype;
    bool is_weights; /* by the word of our own metadata */
    bool claimed;    /* by a tensor that is being loaded */
    bool is_known;   /* as a part of such a tensor, whether or not it is loaded */
};

struct metadata_item {
    const char *key, *value;
};

/* Start with all zero. Both lists are sorted by name, and point into the parsed text. */
struct header {
    struct allocation entry_storage, metadata_storage;
    struct entry *entries;
    struct metadata_item *metadata;
    size_t entry_count, metadata_count;
};

/* As `data_bytes`, for a header that may have been cut from its file. */
enum { ANY_DATA_BYTES = -1 };

/* Rewrites `text`, which has a NUL after its `bytes`. Release the header even after a failure. */
optim_status parse_header(struct heap *heap, char *text, size_t bytes, int64_t data_bytes,
                          struct header *header);
void release_header(struct heap *heap, struct header *header);

/* The name is the two strings joined. NULL if there is none such. */
struct entry *find_entry(const struct header *header, const char *stem, const char *suffix);
const char *find_metadata(const struct header *header, const char *prefix, const char *stem);

/* The same for stems that are asked for in the order of their names, in linear time for all of
 * them. `place` starts at 0. */
const char *next_metadata(const struct header *header, const char *prefix, const char *stem,
                          size_t *place);

/* The entries from the returned one up to `end` are those that begin with the stem and a dot. */
size_t find_entries_under(const struct header *header, const char *stem, size_t *end);

#endif
