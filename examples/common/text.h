/* Text as tokens, one for each byte. */
#ifndef EXAMPLES_TEXT_H
#define EXAMPLES_TEXT_H

#include "tokens.h"

/* Skips a byte-order mark. It fails on a file that is compressed, UTF-16 or plainly not text. */
token_set text_open(const char *path);

#endif
