/* What the words of a line say: the titles of columns, or one tensor. Each call may fail(). */
#ifndef FOOTPRINT_ROW_H
#define FOOTPRINT_ROW_H

#include "words.h"

/* What a column holds. */
enum column { NO_HEADER, UNKNOWN, NAMES, SHAPES, EXTENTS, COUNTS, TYPES, NOTES };

/* Zeroed, there is none. */
struct titles {
    char separator;
    enum column of[MOST_WORDS];
};

/* False, with nothing changed, unless the line is a header. */
bool read_titles(const struct line *line, struct titles *titles);

struct listed {
    const char *name; /* not terminated */
    int name_length;
    int64_t count;
    int dtype;
    int long_extents;
    bool has_shape;      /* in one word, with x or in brackets */
    bool is_plain_count; /* its size is one number */
    /* Of several numbers in cells of their own, whether the first is the product of the others. */
    bool may_start_with_count, starts_with_extent;
};

struct listed read_row(const struct line *line, const struct titles *titles);

#endif
