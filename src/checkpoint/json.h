/* The tokens of JSON that a safetensors header uses. */
#ifndef CHECKPOINT_JSON_H
#define CHECKPOINT_JSON_H

#include "optim.h"

/* A place in text that ends with a NUL. */
struct scanner {
    const char *start;
    char *at;
};

/* Each of these skips white space first. */

/* Passes over `token` if it is next. */
bool accept_token(struct scanner *scanner, const char *token);
optim_status expect_token(struct scanner *scanner, const char *token);
optim_status expect_end(struct scanner *scanner, const char *end);

/* Decodes the string where it stands. It must be UTF-8. An escaped NUL, which a C string cannot
 * hold, becomes U+FFFD. */
optim_status scan_string(struct scanner *scanner, const char **string);
optim_status scan_count(struct scanner *scanner, int64_t *count);

/* Of any kind. */
optim_status skip_value(struct scanner *scanner);

/* Passes over the word, if the text begins with it. */
bool skip_word(const char **at, const char *word);

/* Passes over digits, whatever the locale. False if there are none or too many. */
bool scan_decimal(const char **at, uint64_t *value);
bool scan_hex(const char **at, int digits, uint64_t *value);

bool may_open_object(char byte);
bool is_utf8(const char *text);

#endif
