/* The text of a header, as it is being written. */
#ifndef CHECKPOINT_TEXT_H
#define CHECKPOINT_TEXT_H

#include "base/heap.h"
#include "base/os/printf_like.h"

/* After a failure nothing more is appended, so `status` needs only one look, at the end. */
struct text {
    struct heap *heap;
    struct allocation storage;
    size_t length; /* a NUL follows */
    optim_status status;
};

/* For punctuation and numbers: the result must be short. */
PRINTF_LIKE(2, 3) void append(struct text *text, const char *format, ...);

/* As it is, for a list of strings. */
void append_with_nul(struct text *text, const char *string);

/* As it stands between the quotes of a JSON string. */
void append_escaped(struct text *text, const char *string);

/* The two strings joined, as one JSON string. */
void append_string(struct text *text, const char *head, const char *tail);

#endif
