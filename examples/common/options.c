#include "options.h"

#include "check.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *list_choices(const choice *choices) {
    static char list[128];
    *list = '\0';
    for (const choice *item = choices; item->name; item++) {
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? "|" : "", item->name);
    }
    return list;
}

static _Noreturn void show_help(const char *program, const char *summary,
                                const option_entry *table) {
    printf("usage: %s [options]\n%s\n\n", program, summary);
    for (const option_entry *entry = table; entry->name; entry++) {
        const char *value = entry->choices ? "NAME"
                            : entry->text  ? "TEXT"
                            : entry->real  ? "X"
                                           : "N";
        printf("  %s %-*s %s", entry->name, 16 - (int)strlen(entry->name), entry->flag ? "" : value,
               entry->help);
        if (entry->choices)
            printf(": %s", list_choices(entry->choices));
        for (const choice *item = entry->choices; item && item->name; item++)
            if (item->value == *entry->integer)
                printf(" (default: %s)", item->name);
        if (entry->text && *entry->text)
            printf(" (default: %s)", *entry->text);
        if (entry->integer && !entry->choices)
            printf(" (default: %d)", *entry->integer);
        if (entry->real)
            printf(" (default: %g)", *entry->real);
        putchar('\n');
    }
    printf("  %-17s %s\n", "--help", "show this text");
    exit(EXIT_SUCCESS);
}

static int find_choice(const option_entry *entry, const char *text) {
    for (const choice *item = entry->choices; item->name; item++)
        if (strcmp(item->name, text) == 0)
            return item->value;
    fail("%s is '%s', but must be one of %s", entry->name, text, list_choices(entry->choices));
}

static void set_value(const option_entry *entry, const char *text) {
    if (entry->choices) {
        *entry->integer = find_choice(entry, text);
        return;
    }
    if (entry->text) {
        *entry->text = text;
        return;
    }
    char *end;
    double number = strtod(text, &end);
    bool in_range = number >= entry->min && number <= entry->max; /* false for a NaN */
    if (*end || !in_range || (entry->integer && number != floor(number)))
        fail("%s is '%s', but must be a %s from %.10g to %.10g", entry->name, text,
             entry->integer ? "whole number" : "number", entry->min, entry->max);
    if (entry->integer)
        *entry->integer = (int)number;
    else
        *entry->real = number;
}

/* getopt_long gives each option's index in the table, after the letters. */
enum { FIRST_INDEX = 256 };

void parse_options(int argc, char **argv, const char *summary, const option_entry *table) {
    struct option known[MOST_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < MOST_OPTIONS && table[i].name; i++)
        known[i + 1] =
            (struct option){table[i].name + strlen("--"),
                            table[i].flag ? no_argument : required_argument, NULL, FIRST_INDEX + i};
    /* The first pass stores nothing, so that the help shows the defaults. */
    for (int found; (found = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        if (found == 'h')
            show_help(argv[0], summary, table);
        else if (found < FIRST_INDEX)
            fail("--help lists the options");
    optind = 0;
    for (int found; (found = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        const option_entry *entry = &table[found - FIRST_INDEX];
        if (entry->flag)
            *entry->flag = true;
        else if (!*optarg || strncmp(optarg, "--", 2) == 0)
            fail("%s needs a value, but '%s' follows it", entry->name, optarg);
        else
            set_value(entry, optarg);
    }
    if (optind < argc)
        fail("'%s' is no option; --help lists them", argv[optind]);
}
