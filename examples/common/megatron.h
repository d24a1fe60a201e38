/* Megatron's token sets: PREFIX.bin has the ids, and PREFIX.idx their type and their sequences. */
#ifndef EXAMPLES_MEGATRON_H
#define EXAMPLES_MEGATRON_H

#include "tokens.h"

/* Whether the path is one of the two files, or is their prefix and no file itself. */
bool megatron_names_set(const char *path);

/* Joins the sequences into one stream. It fails unless both files are whole and they agree. */
token_set megatron_open(const char *path);

#endif
