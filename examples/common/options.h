/* Command-line options, from a table. */
#ifndef EXAMPLES_OPTIONS_H
#define EXAMPLES_OPTIONS_H

#include <stdbool.h>

typedef struct choice {
    const char *name;
    int value;
} choice;

/* Exactly one of flag, text, integer and real is set. What it points to is the default. */
typedef struct option {
    const char *name; /* with its dashes */
    const char *help;
    bool *flag;
    const char **text;
    int *integer;
    double *real;
    double min, max;       /* of an integer or a real, inclusive */
    const choice *choices; /* names for an integer, in place of a range; ends with a NULL name */
    bool may_shorten;      /* to any start of its name that no other option has */
} option;

/* Takes `--name value` and `--name=value`. The table ends with a NULL name. It exits after --help,
 * and fails on a bad option. */
void parse_options(int argc, char **argv, const char *summary, const option *table);

#endif
