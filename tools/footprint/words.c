#include "words.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "program.h"

#define DIGITS "0123456789"

void refuse(const struct line *line, const char *why) {
    fail("line %" PRId64 ", '%.80s': %s", line->number, line->text, why);
}

int64_t product_of(const struct line *line, int64_t a, int64_t b) {
    if (__builtin_mul_overflow(a, b, &a))
        refuse(line, "the shape is too large");
    return a;
}

/* Whatever the case. */
static bool skip(const char **at, const char *word) {
    size_t i = 0;
    while (word[i] && tolower((unsigned char)(*at)[i]) == (unsigned char)word[i])
        i++;
    *at += word[i] ? 0 : i;
    return !word[i];
}

bool is_among(const char *text, size_t length, const char *list) {
    for (; *list; list += strcspn(list, " "), list += *list == ' ') {
        size_t same = 0;
        while (same < length && tolower((unsigned char)text[same]) == (unsigned char)list[same])
            same++;
        if (same == length && length == strcspn(list, " "))
            return true;
    }
    return false;
}

bool has_one_of(const char *text, int length, const char *list) {
    for (int at = 0; at < length; at++) {
        const int start = at;
        while (at < length && isalpha((unsigned char)text[at]))
            at++;
        if (is_among(text + start, (size_t)(at - start), list))
            return true;
    }
    return false;
}

/* The second does not break, and comes with text that is copied from a web page. */
static bool skip_space(const char **at) {
    return skip(at, " ") || skip(at, "\xc2\xa0");
}

static void skip_spaces(const char **at) {
    while (skip_space(at))
        continue;
}

/* Passes over one of the signs and the spaces round it. */
static bool skip_sign(const char **at, const char *const *signs) {
    const char *ahead = *at;
    skip_spaces(&ahead);
    while (*signs && !skip(&ahead, *signs))
        signs++;
    skip_spaces(&ahead);
    *at = *signs ? ahead : *at;
    return *signs;
}

static const char *const times[] = {"x", "*", "\xc3\x97", NULL}, *const comma[] = {",", NULL};

/* Such as the ",257" of 50,257. */
static bool is_at_thousands(const char *at, const char *marks) {
    return *at && strchr(marks, *at) && strspn(at + 1, DIGITS) == 3;
}

/* A leading zero shows the 024 of 1,024, which is no extent. */
static bool scan_extent(const struct line *line, const char **at, const char *marks,
                        struct word *word) {
    int64_t extent = 0;
    if (!isdigit((unsigned char)**at) || (**at == '0' && isdigit((unsigned char)(*at)[1])))
        return false;
    for (; isdigit((unsigned char)**at) || is_at_thousands(*at, marks); ++*at)
        if (isdigit((unsigned char)**at) &&
            __builtin_add_overflow(product_of(line, extent, 10), **at - '0', &extent))
            refuse(line, "the shape is too large");
    /* pandas writes 768.0 in a column that has empty cells. Three zeros would be thousands. */
    if (!is_at_thousands(*at, "."))
        (void)(skip(at, ".00") || skip(at, ".0"));
    word->value = product_of(line, word->value, extent);
    word->long_extents += extent > 1;
    return true;
}

/* Returns how many there are, or 0 if one is no whole number. */
static int scan_extents(const struct line *line, const char **at, const char *const *signs,
                        const char *marks, struct word *word) {
    word->value = 1;
    word->long_extents = 0;
    bool has_thousands = false, has_spaced_comma = false;
    for (int count = 1; scan_extent(line, at, marks, word); count++) {
        const char *ahead = *at;
        if (!skip_sign(&ahead, signs) || !isdigit((unsigned char)*ahead))
            return count;
        has_thousands |= is_at_thousands(*at, ",");
        has_spaced_comma |= strncmp(*at, ", ", 2) == 0;
        if (has_thousands && has_spaced_comma)
            refuse(line, DOUBTFUL_COMMA);
        *at = ahead;
    }
    return 0;
}

static bool scan_brackets(const struct line *line, const char **at, struct word *word) {
    static const char *const either[] = {",", "x", "*", "\xc3\x97", NULL};
    const bool is_torchs = skip(at, "torch.size(");
    const char *closing = skip(at, "[") ? "]" : skip(at, "(") ? ")" : NULL;
    if (!closing)
        return false;
    skip_spaces(at);
    /* Either would leave (50,257 x 768) in doubt. */
    const char *const *signs = strcspn(*at, ",") < strcspn(*at, closing) ? comma : either;
    word->value = 1;
    if (**at != *closing && !scan_extents(line, at, signs, "_", word))
        return false;
    skip_sign(at, comma);
    skip_spaces(at);
    return skip(at, closing) && (!is_torchs || skip(at, ")"));
}

static bool is_at_end(const struct line *line, const struct word *word, const char *at) {
    if (word->is_quoted) {
        skip_spaces(&at);
        return at == word->text + word->length;
    }
    return !*at || *at == line->separator || *at == '\t' || skip_space(&at);
}

/* Gives the word its kind, and returns its end. NULL if it is no size. */
static const char *scan_size(const struct line *line, struct word *word) {
    const bool may_have_commas = word->is_quoted || line->separator != ',';
    const char *at = word->text;
    word->kind = SHAPE;
    if (scan_brackets(line, &at, word) && is_at_end(line, word, at))
        return at;
    at = word->text;
    const int extents = scan_extents(line, &at, times, may_have_commas ? ",_" : "_", word);
    if (extents == 1)
        word->kind = memchr(word->text, ',', (size_t)(at - word->text)) ? GROUPED : NUMBER;
    if (extents > 0 && is_at_end(line, word, at))
        return at;
    at = word->text;
    word->kind = SHAPE;
    return may_have_commas && scan_extents(line, &at, comma, "_", word) > 1 &&
                   is_at_end(line, word, at)
               ? at
               : NULL;
}

optim_dtype dtype_named(const char *text, size_t length) {
    static const char *const names[] = {[OPTIM_F32] = "f32 fp32 float32",
                                        [OPTIM_F64] = "f64 fp64 float64",
                                        [OPTIM_F16] = "f16 fp16 float16",
                                        [OPTIM_BF16] = "bf16 bfloat16"};
    const char *name = text;
    skip(&name, "torch.");
    for (int dtype = OPTIM_F32; dtype < COUNT_OF(names); dtype++)
        if (is_among(name, (size_t)(text + length - name), names[dtype]))
            return (optim_dtype)dtype;
    return OPTIM_DTYPE_DEFAULT;
}

static void note_dtype(struct word *word) {
    const optim_dtype dtype = dtype_named(word->text, (size_t)word->length);
    if (dtype) {
        word->kind = DTYPE;
        word->value = dtype;
    }
}

/* Within quotes, two stand for one. */
static const char *closing_quote(const struct line *line, const char *opening) {
    const char *closing = strchr(opening + 1, '"');
    while (closing && closing[1] == '"')
        closing = strchr(closing + 2, '"');
    if (!closing)
        refuse(line, "a quote is not closed");
    return closing;
}

/* Returns its end. */
static const char *scan_word(const struct line *line, const char *at, struct word *word) {
    const char *end = word->is_quoted ? closing_quote(line, at++) : NULL;
    skip_spaces(&at);
    word->text = at;
    word->length = end ? (int)(end - at) : 0;
    const char *end_of_size = scan_size(line, word);
    if (!end) {
        for (end = end_of_size ? end_of_size : at; !is_at_end(line, word, end);)
            end++;
        word->length = (int)(end - at);
    }
    if (!end_of_size) {
        while (word->length > 0 && at[word->length - 1] == ' ')
            word->length--;
        word->kind = TEXT;
        note_dtype(word);
    }
    return end + word->is_quoted;
}

/* A spreadsheet's #REF! after a separator is a cell, since it may stand for an extent. */
static bool starts_comment(const struct line *line, const char *at) {
    if (at == line->text)
        return *at == '#' || skip(&at, "\"#") || skip(&at, "```") || skip(&at, "sep=");
    return *at == '#' && (at[-1] == ' ' || (at[-1] == '\t' && !isupper((unsigned char)at[1])));
}

/* A tab before the first word or after the last parts no cells. */
static bool is_margin(const struct line *line, const char *at) {
    if (*at != '\t')
        return false;
    const char *next = at + strspn(at, "\t ");
    return !*next || starts_comment(line, next) || next == line->text + strspn(line->text, "\t ");
}

/* The first of these that stands outside quotes, brackets and a comment. */
static char separator_of(const struct line *line) {
    static const char choices[] = "\t|;, ";
    const char *best = strchr(choices, ' '), *at = line->text + strspn(line->text, " ");
    for (int depth = 0; *at; at++) {
        const bool starts_word = at == line->text || strchr(choices, at[-1]);
        if (starts_comment(line, at))
            break;
        if (starts_word && *at == '"')
            at = closing_quote(line, at);
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        const char *choice = strchr(choices, *at);
        if (depth <= 0 && choice && choice < best && !is_margin(line, at))
            best = choice;
    }
    return *best;
}

void split_line(struct line *line, char separator) {
    line->separator = separator;
    if (!separator)
        line->separator = separator_of(line);
    line->count = 0;
    int cell = 0;
    for (const char *at = line->text; *at && !starts_comment(line, at);) {
        if (*at == line->separator && *at != ' ') {
            cell++;
            at++;
        } else if (!skip_space(&at) && !skip(&at, "\t")) {
            if (line->count == MOST_WORDS)
                refuse(line, "it has too many words");
            struct word *word = &line->words[line->count];
            *word = (struct word){.text = at, .cell = cell, .is_quoted = *at == '"'};
            at = scan_word(line, at, word);
            /* An empty cell, a sign after a name, and the rule under a table's header. */
            const bool is_filler = strspn(word->text, ":=-") >= (size_t)word->length;
            line->count += !is_filler;
            cell += line->separator == ' ' && !is_filler;
        }
    }
}
