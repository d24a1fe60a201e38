#include "suite/combinations/page.h"

#include <stdio.h>

static void split_cells(struct row *row) {
    row->cell_count = 0;
    for (char *cell = row->text + 2, *end; (end = strstr(cell, " |")); cell = end + 3) {
        EXPECT(row->cell_count < MOST_CELLS);
        row->cells[row->cell_count++] = cell;
        *end = '\0';
    }
}

int read_table(const char *start, struct row rows[MOST_ROWS]) {
    FILE *page = fopen(TEST_DATA "/../../docs/support.md", "r");
    int count = 0;
    EXPECT(page);
    while (fgets(rows[count].text, sizeof rows->text, page)) {
        const char *line = rows[count].text;
        if (count > 0 && line[0] != '|')
            break;
        if (count > 0 ? line[1] != '-' : strncmp(line, start, strlen(start)) == 0)
            split_cells(&rows[count++]);
        EXPECT(count < MOST_ROWS);
    }
    fclose(page);
    cr_assert(count > 1, "docs/support.md has no table that begins with '%s'", start);
    return count;
}

static bool skip_words(const char **text, const char *words) {
    const bool found = strncmp(*text, words, strlen(words)) == 0;
    *text += found ? strlen(words) : 0;
    return found;
}

int read_clauses(const char *text, struct clause clauses[MOST_CLAUSES]) {
    int count = 1;
    bool negated = false;
    memset(clauses, 0, MOST_CLAUSES * sizeof *clauses);
    for (;;) {
        enum axis axis = CALL;
        int value = 0;
        const size_t length = value_named(text, &axis, &value);
        cr_assert(length > 0, "docs/support.md names no choice at '%s'", text);
        clauses[count - 1].values[axis] |= negated ? ~(1U << value) : 1U << value;
        text += length;
        if (!*text)
            return count;
        if (skip_words(&text, ", ") || skip_words(&text, " or "))
            continue;
        negated = skip_words(&text, " without ");
        cr_assert(negated || skip_words(&text, " with "), "cannot read '%s'", text);
        EXPECT(++count <= MOST_CLAUSES);
    }
}

const struct refusal *documented_refusals(void) {
    static struct row rows[MOST_ROWS];
    static struct refusal refusals[MOST_ROWS];
    const int count = refusals->clause_count ? 0 : read_table("| Combination |", rows);
    for (int i = 1; i < count; i++) {
        struct refusal *refusal = &refusals[i - 1];
        EXPECT(rows[i].cell_count == 3);
        refusal->clause_count = read_clauses(rows[i].cells[0], refusal->clauses);
        refusal->status = rows[i].cells[1];
        refusal->words = rows[i].cells[2];
    }
    return refusals;
}

static bool holds(const struct clause *clause, const struct choice *choice) {
    for (enum axis axis = CALL; axis < AXES; axis++)
        if (clause->values[axis] && choice->of[axis] != UNCHOSEN &&
            clause->values[axis] >> choice->of[axis] & 1)
            return true;
    return false;
}

bool applies(const struct refusal *refusal, const struct choice *choice) {
    for (int i = 0; i < refusal->clause_count; i++)
        if (!holds(&refusal->clauses[i], choice))
            return false;
    return true;
}
