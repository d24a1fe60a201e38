/* The tables of docs/support.md. They are the only statement of what the library must refuse. */
#ifndef COMBINATIONS_PAGE_H
#define COMBINATIONS_PAGE_H

#include "suite/combinations/choices.h"

enum { MOST_CELLS = 8, MOST_ROWS = 40, MOST_CLAUSES = 4 };

struct row {
    char text[512];
    const char *cells[MOST_CELLS];
    int cell_count;
};

/* Reads the table whose first line begins so, its heading included, and counts the rows. */
int read_table(const char *start, struct row rows[MOST_ROWS]);

/* It holds if any of its values is chosen: a bit for each. */
struct clause {
    unsigned values[AXES];
};

/* Reads "A or B with C, D or E without F" as three clauses, and counts them. */
int read_clauses(const char *text, struct clause clauses[MOST_CLAUSES]);

struct refusal {
    struct clause clauses[MOST_CLAUSES];
    int clause_count;
    const char *status, *words;
};

/* The list ends with one that has no clauses. */
const struct refusal *documented_refusals(void);

/* An axis that is not chosen yet satisfies no clause. */
bool applies(const struct refusal *refusal, const struct choice *choice);

#endif
