#include "report.h"

#include <math.h>
#include <stdio.h>

#include "support.h"

static struct {
    bool json;
    int members;
    const char *table, *caption;
    const struct column *columns;
    int rows;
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

static void begin_member(const char *name) {
    if (report.json)
        printf("%s\n  \"%s\": ", report.members++ ? "," : "", name);
    else
        printf("%-14s ", name);
}

static void end_table(void) {
    if (report.json && report.rows)
        printf("\n  ]");
    report.rows = 0;
}

void report_begin(bool json) {
    report.json = json;
    if (json)
        putchar('{');
}

void report_end(void) {
    end_table();
    if (report.json)
        puts("\n}");
    if (fflush(stdout) != 0 || ferror(stdout))
        die("could not write the report");
}

void report_text(const char *name, const char *text) {
    begin_member(name);
    if (report.json)
        print_json_string(text);
    else
        puts(text);
}

void report_integer(const char *name, long value) {
    begin_member(name);
    printf(report.json ? "%ld" : "%ld\n", value);
}

void report_table(const char *name, const char *caption, const struct column *columns) {
    end_table();
    report.table = name;
    report.caption = caption;
    report.columns = columns;
}

static void print_text_cell(const struct column *column, const char *text) {
    const int width = column->kind == TEXT ? -column->width : column->width;
    printf("%*s%s", width, text, column[1].name ? "  " : "\n");
}

static void print_text_row(const union cell *cell) {
    if (report.rows == 0) {
        printf("\n%s: %s\n", report.table, report.caption);
        for (const struct column *column = report.columns; column->name; column++)
            print_text_cell(column, column->name);
    }
    for (const struct column *column = report.columns; column->name; column++, cell++) {
        char text[64] = "-";
        if (column->kind == FLAG)
            snprintf(text, sizeof text, "%s", cell->flag ? "yes" : "no");
        else if (column->kind == NUMBER && !isnan(cell->number))
            snprintf(text, sizeof text, "%.*f", column->decimals, cell->number);
        print_text_cell(column, column->kind == TEXT ? cell->text : text);
    }
}

static void print_json_row(const union cell *cell) {
    if (report.rows == 0)
        begin_member(report.table);
    printf("%s\n    {", report.rows ? "," : "[");
    for (const struct column *column = report.columns; column->name; column++, cell++) {
        printf("\"%s\": ", column->name);
        if (column->kind == TEXT)
            print_json_string(cell->text);
        else if (column->kind == FLAG)
            printf("%s", cell->flag ? "true" : "false");
        else if (isfinite(cell->number))
            printf("%.*f", column->decimals ? column->decimals + 2 : 0, cell->number);
        else
            printf("null");
        printf("%s", column[1].name ? ", " : "}");
    }
}

void report_row(const union cell *cells) {
    if (report.json)
        print_json_row(cells);
    else
        print_text_row(cells);
    report.rows++;
    fflush(stdout);
}
