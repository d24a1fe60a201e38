/* Copies docs/support.md from its input to its output, with each table that follows a marker made
 * anew from the data that the tests hold the library to. */
#include <stdio.h>

#include "suite/combinations/refusals.h"

enum { ROW_BYTES = 128 };

static void cells_for(enum axis axis, int value, char cells[ROW_BYTES]) {
    for (int call = DENSE_CALL; call <= LINEAR_CALL; call++) {
        struct choice cell = open_choice();
        cell.of[CALL] = call;
        cell.of[axis] = value;
        cells = stpcpy(stpcpy(stpcpy(cells, " "), support_for(&cell)), " |");
    }
}

/* Neighbours with the same cells share a row. */
static void print_calls(void) {
    char row[ROW_BYTES] = "", next[ROW_BYTES];
    printf("| Works with |");
    for (int call = DENSE_CALL; call <= LINEAR_CALL; call++)
        printf(" %s |", name_of_value(CALL, call));
    puts("\n|---|---|---|---|---|---|---|---|");
    for (const struct feature *feature = features; feature->axis != AXES; feature++) {
        for (int value = feature->first; value <= feature->last; value++) {
            cells_for(feature->axis, value, next);
            const bool starts_row =
                strcmp(row, next) != 0 || (feature->starts_row && value == feature->first);
            if (starts_row && *row)
                printf(" |%s\n", row);
            printf("%s%s", starts_row ? "| " : ", ", name_of_value(feature->axis, value));
            memcpy(row, next, sizeof row);
        }
    }
    printf(" |%s\n", row);
}

static void print_refusals(void) {
    puts("| What is refused | Status | The message says |\n|---|---|---|");
    for (const struct refusal *refusal = refusals; refusal->status; refusal++)
        if (refusal == refusals || strcmp(refusal->in_prose, refusal[-1].in_prose) != 0)
            printf("| %s | `%s` | %s |\n", refusal->in_prose, optim_status_name(refusal->status),
                   refusal->words);
}

int main(void) {
    char line[1024];
    bool is_in_old_table = false;
    while (fgets(line, sizeof line, stdin)) {
        is_in_old_table = is_in_old_table && line[0] == '|';
        if (!is_in_old_table)
            fputs(line, stdout);
        if (strstr(line, "<!-- The table of calls")) {
            print_calls();
            is_in_old_table = true;
        } else if (strstr(line, "<!-- The table of refusals")) {
            print_refusals();
            is_in_old_table = true;
        }
    }
    return fflush(stdout) != 0;
}
