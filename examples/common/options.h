/* A table of command-line options, for getopt_long. */
#ifndef EXAMPLES_OPTIONS_H
#define EXAMPLES_OPTIONS_H

#include <stdbool.h>

typedef struct choice {
    const char *name;
    int value;
} choice;

/* Exactly one of flag, text, integer and real is set. What it points to is the default. */
typedef struct option_entry {
    const char *name; /* with its dashes */
    const char *help;
    bool *flag;
    const char **text;
    int *integer;
    double *real;
    double min, max;       /* of an integer or a real, inclusive */
    const choice *choices; /* names for an integer, in place of a range; ends with a NULL name */
} option_entry;

enum { MOST_OPTIONS = 32 };

/* The table ends with a NULL name. It exits after --help, and fails on a bad option. */
void parse_options(int argc, char **argv, const char *summary, const option_entry *table);

#endif
