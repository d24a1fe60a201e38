#include <stdio.h>
#include <string.h>

#include "driver.h"

static struct {
    const char *table, *caption;
    int members, rows; /* printed so far, of the JSON object and of the table */
} report;

static void print_json_string(const char *text) {
    putchar('"');
    for (; *text; text++)
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            printf("\\u%04x", (unsigned)*text);
        else
            putchar(*text);
    putchar('"');
}

/* A negative width aligns to the left. JSON gets two more decimals. */
static void print_value(const struct cell *cell, int width) {
    const bool json = options.json;
    if (cell->kind == TEXT_CELL && json)
        print_json_string(cell->text);
    else if (cell->kind == TEXT_CELL)
        printf("%*s", width, cell->text);
    else if (cell->kind == FLAG_CELL)
        printf("%*s", width, cell->number != 0 ? (json ? "true" : "yes") : (json ? "false" : "no"));
    else if (isfinite(cell->number))
        printf("%*.*f", width, cell->decimals + (json && cell->decimals ? 2 : 0), cell->number);
    else
        printf("%*s", width, json ? "null" : "-");
}

static void begin_json_member(const char *name) {
    printf("%c\n  \"%s\": ", report.members++ ? ',' : '{', name);
}

void report_fact(struct cell fact) {
    if (options.json)
        begin_json_member(fact.name);
    else
        printf("%-14s ", fact.name);
    print_value(&fact, 0);
    if (!options.json)
        putchar('\n');
}

void report_table(const char *name, const char *caption) {
    if (options.json && report.rows)
        printf("\n  ]");
    report.table = name;
    report.caption = caption;
    report.rows = 0;
}

static int column_width(const struct cell *cell) {
    const int name_width = (int)strlen(cell->name);
    return cell->kind == TEXT_CELL || cell->width > name_width ? cell->width : name_width;
}

void report_row(const struct cell *cells) {
    if (options.json) {
        if (report.rows == 0)
            begin_json_member(report.table);
        printf("%c\n    {", report.rows ? ',' : '[');
    } else if (report.rows == 0) {
        printf("\n%s: %s\n", report.table, report.caption);
        for (const struct cell *cell = cells; cell->name; cell++)
            printf("%*s%s", column_width(cell), cell->name, cell[1].name ? "  " : "\n");
    }
    for (const struct cell *cell = cells; cell->name; cell++) {
        if (options.json)
            printf("\"%s\": ", cell->name);
        print_value(cell, options.json ? 0 : column_width(cell));
        fputs(cell[1].name ? (options.json ? ", " : "  ") : (options.json ? "}" : "\n"), stdout);
    }
    report.rows++;
    fflush(stdout);
}

void report_end(void) {
    report_table(NULL, NULL);
    if (options.json)
        puts("\n}");
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("could not write the report");
}
