/* A list of tensors in text. This has what can be told only from several of its lines. */
#include <string.h>

#include "model.h"
#include "program.h"
#include "row.h"

#define A_TOTAL                                                                                    \
    "a total would count the others twice: begin the line with #, or if it is a tensor, "          \
    "give it a name with a dot"

struct list {
    struct model *model;
    struct titles titles;
    int64_t tensors, parameters; /* of this list */
    struct line caption;         /* the first line without a size, which only a header may follow */
    struct line first;           /* of the tensors */
    struct listed first_listed;
    int long_extents;       /* of the latest tensor */
    struct line doubtful;   /* the first whose first number may be its count */
    bool has_plain_extents; /* on a line whose first number cannot be */
};

/* Unlike the names in a model, that of a total has no dot. */
static bool may_be_total(const struct listed *listed) {
    return !memchr(listed->name, '.', (size_t)(listed->name_length - (listed->name_length > 0)));
}

static bool is_named_total(const struct listed *listed) {
    static const char words[] = "total totals subtotal sum";
    return listed->has_shape
               ? is_among(listed->name, (size_t)listed->name_length, words)
               : may_be_total(listed) && has_one_of(listed->name, listed->name_length, words);
}

/* A bias may have as many elements as the one vector beside it. */
static bool is_sum_of(const struct list *list, const struct listed *listed, int64_t tensors,
                      int64_t parameters) {
    return listed->is_plain_count && may_be_total(listed) && listed->count == parameters &&
           (tensors > 1 || (tensors == 1 && list->long_extents > 1));
}

static bool has_size(const struct line *line) {
    for (int i = 0; i < line->count; i++)
        if (is_size(&line->words[i]))
            return true;
    return false;
}

static void read_tensor(struct list *list, const struct line *line) {
    const struct listed listed = read_row(line, &list->titles);
    if (is_named_total(&listed) || is_sum_of(list, &listed, list->tensors, list->parameters))
        refuse(line, A_TOTAL);
    if (list->tensors == 0) {
        list->first = *line;
        list->first_listed = listed;
    }
    if (listed.may_start_with_count && !list->doubtful.text)
        list->doubtful = *line;
    list->has_plain_extents |= listed.starts_with_extent;
    list->long_extents = listed.long_extents;
    add_to_model(list->model, listed.name, (size_t)listed.name_length,
                 (struct parameter){listed.count, .dtype = (optim_dtype)listed.dtype});
    list->tensors++;
    list->parameters += listed.count;
}

/* With no header below it, it was meant as a tensor, and read_row says what it lacks. */
static void refuse_caption(const struct list *list) {
    if (list->caption.text)
        read_row(&list->caption, &list->titles);
}

static void read_line(struct list *list, struct line *line) {
    const bool has_tensors = list->tensors > 0;
    split_line(line, list->titles.separator);
    if (line->count == 0)
        return;
    if (read_titles(line, &list->titles)) {
        if (has_tensors)
            refuse(
                line,
                "a header must come before all tensors: begin it, or the lines above it, with #");
        list->caption.text = NULL;
    } else if (!has_tensors && !list->titles.separator && !has_size(line)) {
        if (!list->caption.text)
            list->caption = *line;
    } else {
        refuse_caption(list);
        read_tensor(list, line);
    }
}

void read_list(struct model *model, char *text) {
    struct list list = {.model = model};
    struct line line = {0};
    while (*text) {
        char *end = text + strcspn(text, "\r\n");
        line.text = text;
        line.number++;
        text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != '\0');
        *end = '\0';
        read_line(&list, &line);
    }
    refuse_caption(&list);
    if (list.tensors > 0 && is_sum_of(&list, &list.first_listed, list.tensors - 1,
                                      list.parameters - list.first_listed.count))
        refuse(&list.first, A_TOTAL);
    if (list.doubtful.text && !list.has_plain_extents)
        refuse(
            &list.doubtful,
            "the first number could be an extent, or the others' count: put x between extents, or "
            "give the list a header such as name,count,rows,cols");
}
