#include "options.h"

#include "check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct choice_list {
    char text[128];
} choice_list;

static choice_list list_choices(const choice *choices) {
    choice_list list = {""};
    for (const choice *item = choices; item->name; item++) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? "|" : "", item->name);
    }
    return list;
}

static const char *placeholder(const option *entry) {
    if (entry->choices)
        return "NAME";
    return entry->flag ? "" : entry->text ? "TEXT" : entry->integer ? "N" : "X";
}

static void print_choices(const choice *choices, int usual) {
    printf(": %s", list_choices(choices).text);
    for (const choice *item = choices; item->name; item++)
        if (item->value == usual)
            printf(" (default: %s)", item->name);
}

static void print_help(const char *program, const char *summary, const option *table) {
    printf("usage: %s [options]\n%s\n\n", program, summary);
    for (const option *entry = table; entry->name; entry++) {
        const char *value = placeholder(entry);
        printf("  %s %-*s %s", entry->name, 16 - (int)strlen(entry->name), value, entry->help);
        if (entry->text && *entry->text)
            printf(" (default: %s)", *entry->text);
        if (entry->integer && entry->choices)
            print_choices(entry->choices, *entry->integer);
        else if (entry->integer)
            printf(" (default: %d)", *entry->integer);
        if (entry->real)
            printf(" (default: %g)", *entry->real);
        putchar('\n');
    }
    printf("  %-17s %s\n", "--help", "show this text");
}

static const option *find_option(const option *table, const char *argument) {
    size_t length = strcspn(argument, "=");
    const option *shortened = NULL;
    int matches = 0;
    for (const option *entry = table; entry->name; entry++) {
        if (strncmp(entry->name, argument, length) != 0)
            continue;
        if (strlen(entry->name) == length)
            return entry;
        shortened = entry;
        matches++;
    }
    if (matches == 1 && shortened->may_shorten)
        return shortened;
    fail("unknown option '%s'; --help lists the options", argument);
}

static int find_choice(const option *entry, const char *text) {
    for (const choice *item = entry->choices; item->name; item++)
        if (strcmp(item->name, text) == 0)
            return item->value;
    fail("%s is '%s', but must be one of %s", entry->name, text, list_choices(entry->choices).text);
}

static void set_value(const option *entry, const char *text) {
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

void parse_options(int argc, char **argv, const char *summary, const option *table) {
    /* First, while the table still holds the defaults. */
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help(argv[0], summary, table);
            exit(EXIT_SUCCESS);
        }
    }
    for (int i = 1; i < argc; i++) {
        const option *entry = find_option(table, argv[i]);
        const char *equals = strchr(argv[i], '=');
        if (entry->flag) {
            if (equals)
                fail("%s takes no value", entry->name);
            *entry->flag = true;
        } else {
            const char *text = equals ? equals + 1 : argv[++i]; /* argv ends with NULL */
            if (!text || !*text)
                fail("%s needs a value", entry->name);
            if (!equals && strncmp(text, "--", 2) == 0)
                fail("%s needs a value, but '%s' follows it; for such a value, write %s=%s",
                     entry->name, text, entry->name, text);
            set_value(entry, text);
        }
    }
}
