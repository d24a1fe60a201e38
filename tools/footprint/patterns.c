#include "patterns.h"

#include "program.h"

static bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *retry = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = name;
        } else if (*pattern == '?' || *pattern == *name) {
            pattern++;
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++retry;
        } else {
            return false;
        }
    }
    while (*pattern == '*')
        pattern++;
    return !*pattern;
}

bool match_name(struct patterns *patterns, const char *name) {
    bool any = false;
    for (int i = 0; i < patterns->count; i++)
        if (matches(patterns->of[i].text, name))
            any = patterns->of[i].has_matched = true;
    return any;
}

void require_matches(const struct patterns *patterns, const char *option) {
    for (int i = 0; i < patterns->count; i++)
        if (!patterns->of[i].has_matched)
            fail("--%s '%s' matches no tensor; a pattern must match a whole name, as '*lora_*' may",
                 option, patterns->of[i].text);
}
