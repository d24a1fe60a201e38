/* The words of one line of a list. docs/footprint.md has the grammar. Each call may fail(). */
#ifndef FOOTPRINT_WORDS_H
#define FOOTPRINT_WORDS_H

#include "optim.h"

enum { MOST_WORDS = 64 };

#define DOUBTFUL_COMMA                                                                             \
    "a comma could mark thousands or part two extents: leave it out, or write x for it"

struct word {
    enum {
        TEXT,
        DTYPE,
        NUMBER,  /* 768 */
        GROUPED, /* 50,257 within one cell: a number, or two */
        SHAPE    /* 768x3072 or (768,) */
    } kind;
    const char *text; /* without its quotes */
    int length;
    int cell; /* from 0 */
    bool is_quoted;
    int64_t value;    /* a dtype, or the product of the extents */
    int long_extents; /* those above 1 */
};

struct line {
    const char *text;
    int64_t number;
    char separator; /* between cells; a space if there is none, and each word is a cell */
    struct word words[MOST_WORDS];
    int count;
};

/* With a separator of 0, it takes the line's own. */
void split_line(struct line *line, char separator);

static inline bool is_size(const struct word *word) {
    return word->kind >= NUMBER;
}

/* Whether the text is among the words of `list`, which are in lower case with spaces between. */
bool is_among(const char *text, size_t length, const char *list);

/* Whether one of its runs of letters is. */
bool has_one_of(const char *text, int length, const char *list);

/* Such as bf16, bfloat16 or torch.bfloat16. Any other text gives 0. */
optim_dtype dtype_named(const char *text, size_t length);

int64_t product_of(const struct line *line, int64_t a, int64_t b);

__attribute__((noreturn)) void refuse(const struct line *line, const char *why);

#endif
