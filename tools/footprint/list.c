/* A list of tensors in text, a line for each: a name, a shape, and perhaps a dtype.
 *
 * It takes the ways in which people write a shape, and refuses a line that could mean two things.
 */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "model.h"
#include "program.h"

#define BLANKS " \t\v\f"

struct line {
    const char *whole, *at;
    int64_t number;
};

__attribute__((noreturn)) static void refuse(const struct line *line, const char *why) {
    fail("line %" PRId64 ", '%.80s': %s", line->number, line->whole, why);
}

/* Whatever the case. */
static bool skip(struct line *line, const char *word) {
    size_t i = 0;
    while (word[i] && tolower((unsigned char)line->at[i]) == (unsigned char)word[i])
        i++;
    line->at += word[i] ? 0 : i;
    return !word[i];
}

static void skip_any(struct line *line, const char *characters) {
    do
        line->at += strspn(line->at, characters);
    while (skip(line, "\xc2\xa0")); /* a space that does not break */
}

static bool is_at_digit(const char *at) {
    return isdigit((unsigned char)*at);
}

static bool skip_times(struct line *line) {
    const char *before = line->at;
    skip_any(line, BLANKS);
    if (skip(line, "x") || skip(line, "*") || skip(line, "\xc3\x97")) {
        skip_any(line, BLANKS);
        return true;
    }
    line->at = before;
    return false;
}

/* Such as the ",257" of 50,257. */
static bool is_at_thousands(const char *at, const char *marks) {
    return *at && strchr(marks, *at) && strspn(at + 1, "0123456789") == 3;
}

static int64_t read_extent(struct line *line, const char *marks_of_thousands) {
    int64_t extent = 0;
    if (!is_at_digit(line->at))
        refuse(line,
               "write a name and a shape, as in 'fc.weight 768x3072', or begin the line with #");
    for (; is_at_digit(line->at) || is_at_thousands(line->at, marks_of_thousands); line->at++)
        if (is_at_digit(line->at) && (__builtin_mul_overflow(extent, 10, &extent) ||
                                      __builtin_add_overflow(extent, *line->at - '0', &extent)))
            refuse(line, "a number is too large");
    return extent;
}

static void multiply(const struct line *line, int64_t *count, int64_t extent) {
    if (__builtin_mul_overflow(*count, extent, count))
        refuse(line, "the shape is too large");
}

static bool has_times(struct line line) {
    skip_any(&line, "0123456789,_");
    return skip_times(&line);
}

/* With `lists`, a comma can only stand between two extents. */
static int64_t read_extents(struct line *line, bool lists) {
    const bool multiplies = has_times(*line);
    int64_t count = 1;
    for (;;) {
        multiply(line, &count, read_extent(line, multiplies && !lists ? ",_" : "_"));
        if (skip_times(line))
            continue;
        if (!multiplies && !lists && is_at_thousands(line->at, ","))
            refuse(line, "a comma could mark thousands or part two extents: leave it out, or write "
                         "x for it");
        struct line ahead = *line;
        skip_any(&ahead, BLANKS);
        if (multiplies || !(skip(&ahead, ",") || skip(&ahead, ";")))
            return count;
        skip_any(&ahead, BLANKS);
        if (!is_at_digit(ahead.at))
            return count;
        *line = ahead;
    }
}

static int64_t read_shape(struct line *line, bool is_a_table) {
    skip(line, "torch.size(");
    const bool has_brackets = skip(line, "[") || skip(line, "(");
    if (!has_brackets)
        return read_extents(line, is_a_table);
    skip_any(line, BLANKS);
    const int64_t count = strchr("])", *line->at) ? 1 : read_extents(line, true);
    skip_any(line, BLANKS ",");
    if (!skip(line, "]") && !skip(line, ")"))
        refuse(line, "the shape has something other than whole numbers in it, or is not closed");
    skip(line, ")");
    return count;
}

static int read_dtype(struct line *line) {
    static const struct {
        const char *word;
        optim_dtype dtype;
    } words[] = {{"bfloat16", OPTIM_BF16}, {"bf16", OPTIM_BF16}, {"float16", OPTIM_F16},
                 {"fp16", OPTIM_F16},      {"f16", OPTIM_F16},   {"float32", OPTIM_F32},
                 {"fp32", OPTIM_F32},      {"f32", OPTIM_F32},   {"float64", OPTIM_F64},
                 {"fp64", OPTIM_F64},      {"f64", OPTIM_F64}};
    skip(line, "torch.");
    for (int i = 0; i < COUNT_OF(words); i++)
        if (skip(line, words[i].word))
            return (int)words[i].dtype;
    return OPTIM_DTYPE_DEFAULT;
}

/* Such as 768x3072 by itself. A name may be a number, as in a Sequential's "0.weight". */
static bool starts_with_shape(struct line line) {
    return strchr("[(", *line.at) || (is_at_digit(line.at) && has_times(line)) ||
           !line.at[strspn(line.at, "0123456789" BLANKS)];
}

/* Returns whether a comma or a semicolon follows it at once, as in a spreadsheet's file. */
static bool skip_name(struct line *line) {
    const char *closing = strchr("\"'", *line->at) ? strchr(line->at + 1, *line->at) : NULL;
    line->at = closing ? closing + 1 : line->at + strcspn(line->at, BLANKS ",;:=(\xc2");
    const bool is_a_table = *line->at == ',' || *line->at == ';';
    skip_any(line, BLANKS ",;:=\"");
    return is_a_table;
}

/* It may stand for an extent, or for a name whose place the first extent would take. */
static bool has_empty_cell_before_number(const char *text) {
    for (bool is_empty = true; *text; text++) {
        if (*text == ',' || *text == ';') {
            if (is_empty && is_at_digit(text + 1 + strspn(text + 1, BLANKS "\"")))
                return true;
            is_empty = true;
        } else if (!strchr(BLANKS "\"", *text)) {
            is_empty = false;
        }
    }
    return false;
}

static bool is_a_total(struct line line) {
    skip_any(&line, "\"");
    return skip(&line, "total") && strchr(BLANKS ",;:=\"", *line.at);
}

static void read_line(struct model *model, struct line *line) {
    if (has_empty_cell_before_number(line->at))
        refuse(line, "a cell before a number is empty");
    skip_any(line, BLANKS ",;");
    if (!*line->at)
        return;
    if (is_a_total(*line))
        refuse(line, "a total would count the others twice: begin the line with #, or rename it");
    const bool is_a_table = !starts_with_shape(*line) && skip_name(line);
    const int64_t count = read_shape(line, is_a_table && line->at[-1] != '"');
    if (*line->at == '.' || (isalpha((unsigned char)*line->at) && is_at_digit(line->at - 1)))
        refuse(line, "write each number in full, as 7000000000 for 7B or 7e9");
    skip_any(line, BLANKS ",;\"");
    const int dtype = read_dtype(line);
    skip_any(line, BLANKS ",;");
    if (*line->at)
        refuse(line, "only f32, f64, f16 or bf16 may follow the shape; put x between extents, and "
                     "quotes round a name that has spaces");
    add_to_model(model, count, dtype);
}

void read_list(struct model *model, char *text) {
    for (int64_t number = 1; *text; number++) {
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != '\0');
        *end = '\0';
        for (char *mark = strchr(text, '#'); mark; mark = strchr(mark + 1, '#'))
            if (mark == text || strchr(BLANKS, mark[-1]))
                *mark = '\0';
        read_line(model, &(struct line){text, text, number});
        text = next;
    }
}
