/* Command-line options, from a table. */
#ifndef EXAMPLES_OPTIONS_H
#define EXAMPLES_OPTIONS_H

#include <stdbool.h>

/* Exactly one of the four pointers is set. What it points to is the default. */
typedef struct option {
    const char *name; /* with its dashes */
    const char *help;
    bool *flag;
    const char **text;
    int *integer;
    double *real;
    double min, max; /* of an integer or a real, inclusive */
} option;

/* Takes `--name value` and `--name=value`. The table ends with a NULL name. It exits after --help,
 * and fails on a bad option. */
void parse_options(int argc, char **argv, const char *summary, const option *table);

#endif
