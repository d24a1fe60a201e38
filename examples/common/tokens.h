/* A stream of token ids that stays in its file. */
#ifndef EXAMPLES_TOKENS_H
#define EXAMPLES_TOKENS_H

#include "file_view.h"

#include <stdbool.h>

/* Twice the largest vocabularies in use. An id beyond it is damage, and would cost gigabytes. */
enum { MAX_VOCABULARY = 1 << 19 };

typedef struct token_format {
    const char *name;
    int width; /* in bytes */
    bool is_signed;
} token_format;

typedef struct token_set {
    file_view file;
    token_format format;
    int64_t offset; /* of the first token, in bytes */
    int64_t count;
    int vocabulary; /* every id is below it; tokens_scan brings it down to the largest id + 1 */
    uint32_t crc;   /* of the ids, after tokens_scan */
} token_set;

/* Takes over the file, whose tokens run from `offset` to its end. */
token_set tokens_in_file(file_view file, token_format format, int64_t offset);

/* One token for each byte, after any byte-order mark. It fails on a file that is compressed, UTF-16
 * or plainly not text. */
token_set text_open(const char *path);
void tokens_close(token_set *set);

/* Reads every token once, a piece at a time, to check it and to find the vocabulary. */
void tokens_scan(token_set *set);

/* Copies tokens [first, first + count). It fails on an id outside the vocabulary. */
void tokens_read(const token_set *set, int64_t first, int count, int *ids);

/* The least loss on these tokens, in nats, of any model that ignores the context. */
double tokens_unigram_entropy(const token_set *set, int64_t first, int count);

/* Whether the path is one of a Megatron set's two files, or is their prefix and no file itself. */
bool megatron_names_set(const char *path);

/* Joins its sequences into one stream. It fails unless both files are whole and they agree. */
token_set megatron_open(const char *path);

#endif
