/* Prints facts and then tables, as text or as one JSON object with an array for each table. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdbool.h>

enum column_kind { TEXT, NUMBER, FLAG };

/* A list of columns ends with one that has no name. */
struct column {
    const char *name;
    enum column_kind kind;
    int width;
    int decimals;
};

union cell {
    const char *text;
    double number; /* NaN: does not apply */
    bool flag;
};

void report_begin(bool json);
void report_end(void);

void report_text(const char *name, const char *text);
void report_integer(const char *name, long value);

/* The CPU, compiler, library version and instruction set. */
void report_machine(void);

/* A table that gets no row is left out. The arguments must last until the next table. */
void report_table(const char *name, const char *caption, const struct column *columns);
void report_row(const union cell *cells);

#endif
