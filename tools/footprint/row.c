#include "row.h"

#include <ctype.h>
#include <string.h>

#include "program.h"

#define EMPTY_CELL "a cell before a number is empty"
#define USE_A_HEADER "or give the list a header such as name,shape"

static const struct word *end_of(const struct line *line) {
    return line->words + line->count;
}

/* A title may have several words, as "Parameter name" and "num_params" do. The earliest row
 * with one of them counts. */
static enum column column_titled(const struct word *title) {
    static const struct {
        enum column column;
        const char *words;
    } known[] = {{TYPES, "dtype"},
                 {NOTES, "note notes comment comments description type index id"},
                 {NOTES, "bytes kb mb gb k m b thousands millions billions"},
                 {NAMES, "name names"},
                 {SHAPES, "shape dims dimensions"},
                 {EXTENTS, "rows cols columns dim d in out height width"},
                 {COUNTS, "count size numel elements params parameters"}};
    /* A model's summary gives the shapes of activations beside the count of weights. */
    if (has_one_of(title->text, title->length, "input output") &&
        has_one_of(title->text, title->length, "shape size"))
        return NOTES;
    for (int i = 0; i < COUNT_OF(known); i++)
        if (has_one_of(title->text, title->length, known[i].words))
            return known[i].column;
    /* Only by themselves, since they are parts of tensors' names too. */
    return is_among(title->text, (size_t)title->length,
                    "tensor parameter param weight layer module key")
               ? NAMES
               : UNKNOWN;
}

/* The words of a cell, as one. */
static struct word cell_at(const struct line *line, const struct word **word) {
    struct word cell = *(*word)++;
    for (; *word < end_of(line) && (*word)->cell == cell.cell; ++*word) {
        cell.kind = TEXT;
        cell.length = (int)((*word)->text + (*word)->length - cell.text);
    }
    return cell;
}

bool read_titles(const struct line *line, struct titles *titles) {
    struct titles found = {line->separator, {NO_HEADER}};
    bool has_names = false, says_name = false, has_sizes = false, has_unknown = false;
    for (const struct word *word = line->words; word < end_of(line);) {
        const struct word title = cell_at(line, &word);
        if (title.kind != TEXT || isdigit((unsigned char)*title.text) || title.cell >= MOST_WORDS ||
            memchr(title.text, '.', (size_t)title.length - 1))
            return false;
        const enum column column = found.of[title.cell] = column_titled(&title);
        has_names |= column == NAMES;
        says_name |= has_one_of(title.text, title.length, "name");
        has_sizes |= column == SHAPES || column == EXTENTS || column == COUNTS;
        has_unknown |= column == UNKNOWN;
    }
    /* A line such as "wte,vocab_size" is a tensor with a slip in it. */
    if (!(has_sizes && !has_unknown) &&
        !((has_sizes ? has_names : says_name) && line->separator != ' '))
        return false;
    if (has_one_of(line->text, (int)strcspn(line->text, "#"), "frozen freeze tied shared"))
        refuse(line, "every tensor counts as trained: remove that column, and the rows it marks");
    /* pandas gives its index no title, and a spreadsheet spreads one over a shape's cells. */
    if (found.of[0] == NO_HEADER)
        found.of[0] = found.of[1] == NAMES ? NOTES : UNKNOWN;
    for (int cell = 1; cell < MOST_WORDS; cell++)
        if (found.of[cell] == NO_HEADER)
            found.of[cell] = found.of[cell - 1] == SHAPES ? SHAPES : UNKNOWN;
    *titles = found;
    return true;
}

/* What a row has beside its name. */
struct sizes_given {
    const struct word *shape, *count;
    const struct word *numbers[MOST_WORDS]; /* extents, a cell for each */
    int number_count;
    bool has_untitled_number, has_unknown_number;
};

#define WRITE_A_SHAPE                                                                              \
    "write a name and a shape, as in 'fc.weight 768x3072', or begin the line with #"

__attribute__((noreturn)) static void refuse_text(const struct line *line, const struct word *word,
                                                  bool follows_size) {
    const char *after_digits = word->text + strspn(word->text, "0123456789");
    if (strchr("([", *word->text))
        refuse(line, "the shape has something other than whole numbers in it, or is not closed");
    if (after_digits > word->text && (!*after_digits || !strchr("xX*", *after_digits)))
        refuse(line,
               "write each number in full, as 7000000000 for 7B or 7e9, and with no 0 before it");
    if (*word->text == '#')
        refuse(line,
               "a cell has a spreadsheet's error in it, or a comment lacks a space before it");
    if (follows_size)
        refuse(line, "only f32, f64, f16 or bf16 may follow the shape: put # before a remark, and "
                     "quotes round a name that has spaces");
    refuse(line, isalpha((unsigned char)*word->text)
                     ? "a word stands where the shape should: put quotes round a name that has "
                       "spaces, and # before a line that is no tensor"
                     : WRITE_A_SHAPE);
}

/* Under a title that is not known, a word may say anything but how often a tensor counts. */
static bool is_remark(const struct word *word) {
    return word->kind == TEXT && strcspn(word->text, "0123456789") >= (size_t)word->length &&
           !is_among(word->text, (size_t)word->length, "false no n frozen tied shared");
}

static void take_word(const struct line *line, const struct word *word, enum column column,
                      struct sizes_given *given, struct listed *listed) {
    const bool is_count = column == COUNTS || (column == NO_HEADER && given->shape);
    if ((column == NOTES && word->kind != DTYPE) || (column == UNKNOWN && is_remark(word)))
        return;
    if (word->kind == DTYPE) {
        listed->dtype = (int)word->value;
    } else if (column == TYPES) {
        refuse(line, "a dtype must be f32, f64, f16 or bf16");
    } else if (word->kind == TEXT) {
        refuse_text(line, word, given->shape || given->count || given->number_count > 0);
    } else if (word->kind == GROUPED && !is_count && column != EXTENTS) {
        refuse(line, DOUBTFUL_COMMA);
    } else if (word > line->words && word[-1].cell == word->cell && word[-1].kind == NUMBER &&
               word[-1].text >= listed->name + listed->name_length) {
        refuse(line,
               "a cell has two numbers: put x between extents, and no space between thousands");
    } else if (word->kind == SHAPE || is_count) {
        const struct word **place = word->kind == SHAPE ? &given->shape : &given->count;
        if (*place)
            refuse(line,
                   "it has more than one shape or count: list each tensor on a line of its own");
        *place = word;
    } else {
        given->numbers[given->number_count++] = word;
        given->has_untitled_number |= column != EXTENTS;
        given->has_unknown_number |= column == UNKNOWN;
    }
}

/* Whether the two cells read as one number, as 50,257 does. */
static bool joins_as_thousands(const struct word *high, const struct word *low) {
    return high->length <= 3 && low->length == 3 && high->text[high->length] == ',' &&
           low->text == high->text + high->length + 1;
}

/* Without titles, a number in a cell of its own may be something other than an extent. */
static void check_numbers(const struct line *line, const struct sizes_given *given,
                          struct listed *listed) {
    const int last = given->number_count - 1;
    int64_t of_earlier = 1, of_later = 1;
    int joined = 0;
    for (int i = 0; i < last; i++) {
        joined += joins_as_thousands(given->numbers[i], given->numbers[i + 1]);
        of_earlier = product_of(line, of_earlier, given->numbers[i]->value);
        of_later = product_of(line, of_later, given->numbers[i + 1]->value);
        if (given->numbers[i + 1]->cell > given->numbers[i]->cell + 1 && line->separator != '\t')
            refuse(line, EMPTY_CELL);
    }
    /* "fc,768,768" is a matrix, but "wte,38,597,376" and "fc, 589,824" may well be counts. */
    if (joined > 0 && ((joined == last && last > 1) || given->numbers[0]->text[-1] == ' ' ||
                       given->numbers[last]->text[-1] == ' '))
        refuse(line, DOUBTFUL_COMMA);
    if (last > 0 && line->separator == ' ')
        refuse(line, "put x between extents, and quotes round a name that has spaces");
    for (int bytes = 1; last >= 2 && of_earlier > 1 && bytes <= 4; bytes *= 2)
        if (given->numbers[last]->value == product_of(line, of_earlier, bytes))
            refuse(line, "the last number could be an extent, or the others' count or bytes: put x "
                         "between extents, or give the list a header such as name,rows,cols,count");
    listed->starts_with_extent = last > 0 && given->numbers[0]->value != of_later;
    listed->may_start_with_count = !listed->starts_with_extent && listed->long_extents > 2;
}

static void take_size(const struct line *line, const struct sizes_given *given,
                      struct listed *listed) {
    const int forms = !!given->shape + (given->number_count > 0);
    if (forms == 0 && !given->count)
        refuse(line, WRITE_A_SHAPE);
    if (given->has_unknown_number && given->number_count + !!given->shape + !!given->count > 1)
        refuse(line, "a number stands under a title that does not say what it is: call the column "
                     "dim, count or note");
    if (forms == 2)
        refuse(line,
               "a number beside the shape could be part of it or of the name: put quotes round "
               "the name, " USE_A_HEADER);
    const struct word *whole = given->shape ? given->shape : given->count;
    listed->count = given->number_count > 0 ? 1 : whole->value;
    listed->long_extents = given->shape ? given->shape->long_extents : 0;
    for (int i = 0; i < given->number_count; i++) {
        listed->count = product_of(line, listed->count, given->numbers[i]->value);
        listed->long_extents += given->numbers[i]->long_extents;
    }
    if (given->has_untitled_number)
        check_numbers(line, given, listed);
    listed->has_shape = given->shape;
    listed->is_plain_count = !given->shape && given->number_count <= 1;
    if (given->count && given->count->value != listed->count)
        refuse(line, "the count is not that of the shape");
}

static bool has_letter(const struct word *word) {
    for (int i = 0; i < word->length; i++)
        if (isalpha((unsigned char)word->text[i]) || (unsigned char)word->text[i] > 0x7f)
            return true;
    return false;
}

/* "layer 2,768x768" has the form of "wte 50,257x768", and "layer 2, 768" that of "wte 50257, 768".
 */
static void check_end_of_name(const struct line *line, const struct word *last) {
    const struct word *next = last + 1;
    const bool is_joined = line->separator == ',' && next->text == last->text + last->length + 1 &&
                           strspn(next->text, "0123456789") == 3;
    const bool may_part_extents = strchr(",;", line->separator) || last->kind == SHAPE;
    if (is_size(last) && !last->is_quoted && is_size(next) && !next->is_quoted &&
        (is_joined || (next->kind != SHAPE && may_part_extents)))
        refuse(line,
               "the name could end in a number, or the shape have thousands or extents parted "
               "there: write the shape with x alone, or put quotes round the name");
}

/* Without a header, the name is the first cell, or its first word if the shape is in it too.
 * Returns the word after it. */
static const struct word *take_first_name(const struct line *line, struct listed *listed) {
    const struct word *first = line->words, *rest = first;
    struct word name = cell_at(line, &rest);
    bool has_later_size = false;
    for (const struct word *word = rest; word < end_of(line); word++)
        has_later_size |= is_size(word);
    if (!has_later_size) {
        name = *first;
        rest = first + 1;
    }
    if (name.kind == SHAPE || (is_size(&name) && !has_later_size))
        return first;
    if (name.kind == NUMBER && name.cell > 0 && line->separator != '\t')
        refuse(line, EMPTY_CELL);
    if (!has_letter(&name) && has_later_size)
        refuse(line, "the first number could be a name or a part of the shape: put x between "
                     "extents, " USE_A_HEADER);
    if (has_later_size)
        check_end_of_name(line, rest - 1);
    if (has_later_size && rest->kind == NUMBER && rest->cell > name.cell + 1 &&
        line->separator != '\t')
        refuse(line, EMPTY_CELL);
    listed->name = name.text;
    listed->name_length = name.length;
    return rest;
}

static enum column column_of(const struct titles *titles, const struct word *word) {
    return word->cell < MOST_WORDS ? titles->of[word->cell] : titles->of[MOST_WORDS - 1];
}

/* An empty cell after the last extent is a tensor with fewer of them. */
static void refuse_missing_extent(const struct line *line, const struct titles *titles,
                                  const struct sizes_given *given) {
    const int last = given->numbers[given->number_count - 1]->cell;
    int columns = 0;
    for (int cell = 0; cell <= last && cell < MOST_WORDS; cell++)
        columns += titles->of[cell] == EXTENTS;
    if (columns > given->number_count)
        refuse(line, EMPTY_CELL);
}

struct listed read_row(const struct line *line, const struct titles *titles) {
    struct listed listed = {.name = line->text};
    struct sizes_given given = {0};
    const struct word *word = titles->separator ? line->words : take_first_name(line, &listed);
    while (word < end_of(line)) {
        const enum column column = column_of(titles, word);
        const bool may_be_name = column == UNKNOWN || (word->cell == 0 && column == COUNTS);
        if (column == NAMES || (may_be_name && word->kind == TEXT && listed.name_length == 0)) {
            const struct word name = cell_at(line, &word);
            listed.name = name.text;
            listed.name_length = name.length;
        } else {
            take_word(line, word++, column, &given, &listed);
        }
    }
    if (given.number_count > 0 && !given.count)
        refuse_missing_extent(line, titles, &given);
    take_size(line, &given, &listed);
    return listed;
}
