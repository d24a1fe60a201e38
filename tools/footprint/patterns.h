/* The patterns of --include and --exclude. */
#ifndef FOOTPRINT_PATTERNS_H
#define FOOTPRINT_PATTERNS_H

#include <stdbool.h>

struct patterns {
    struct pattern {
        const char *text;
        bool has_matched;
    } * of;
    int count;
};

/* Whether any matches all of the name. A * stands for any text, and a ? for one byte. */
bool match_name(struct patterns *patterns, const char *name);

/* Fails for one that has matched nothing, since a misspelt pattern would give wrong sizes. */
void require_matches(const struct patterns *patterns, const char *option);

#endif
