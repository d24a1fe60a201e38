/* The text of a header, as it is being written. */
#ifndef CHECKPOINT_TEXT_H
#define CHECKPOINT_TEXT_H

#include "base/heap.h"

/* After a failure nothing more is appended, so `status` needs only one look, at the end. */
struct text {
    struct heap *heap;
    struct allocation storage;
    size_t length; /* a NUL follows */
    optim_status status;
};

/* For punctuation, and words that need no escape. */
void append(struct text *text, const char *string);

/* Numbers are written by hand, since printf would take most of a small tensor's time. */
struct digits {
    char text[21];
};

const char *in_decimal(uint64_t number, struct digits *digits);
void append_decimal(struct text *text, uint64_t number);

/* The last so many digits, of at most 16. No NUL follows those that are put. */
void put_hex(char *to, uint64_t number, size_t digits);
void append_hex(struct text *text, uint64_t number, size_t digits);

/* As it is, for a list of strings. */
void append_with_nul(struct text *text, const char *string);

/* As it stands between the quotes of a JSON string. */
void append_escaped(struct text *text, const char *string);

/* The two strings joined, as one JSON string. */
void append_string(struct text *text, const char *head, const char *tail);

#endif
