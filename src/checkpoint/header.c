#include "checkpoint/header.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/sort.h"
#include "checkpoint/json.h"

static const struct {
    const char *name;
    int width;
} dtypes[DTYPES] = {[OPTIM_F32] = {"F32", 4},   [OPTIM_F64] = {"F64", 8}, [OPTIM_F16] = {"F16", 2},
                    [OPTIM_BF16] = {"BF16", 2}, [DTYPE_I64] = {"I64", 8}, [DTYPE_I32] = {"I32", 4},
                    [DTYPE_I16] = {"I16", 2},   [DTYPE_I8] = {"I8", 1},   [DTYPE_U8] = {"U8", 1}};

const char *dtype_name(int dtype) {
    return dtypes[dtype].name;
}

int dtype_width(int dtype) {
    return dtypes[dtype].width;
}

struct parser {
    struct scanner scanner;
    struct heap *heap;
    struct header *header;
    bool has_metadata;
    struct entry entry;   /* the one being read */
    unsigned seen_fields; /* of that, a bit for each */
};

enum { ENTRY_FIELDS = 3, ALL_FIELDS = (1 << ENTRY_FIELDS) - 1 };

static optim_status repeated(const char *name) {
    return FAIL(OPTIM_ERROR_BAD_FILE, "the header has %s twice", quote(name).text);
}

static optim_status parse_object(struct parser *parser,
                                 optim_status (*parse_value)(struct parser *, const char *key)) {
    struct scanner *scanner = &parser->scanner;
    TRY(expect_token(scanner, "{"));
    if (accept_token(scanner, "}"))
        return OPTIM_OK;
    do {
        const char *key;
        TRY(scan_string(scanner, &key));
        TRY(expect_token(scanner, ":"));
        TRY(parse_value(parser, key));
    } while (accept_token(scanner, ","));
    return expect_token(scanner, "}");
}

static optim_status parse_metadata_item(struct parser *parser, const char *key) {
    struct header *header = parser->header;
    struct metadata_item item = {.key = key};
    TRY(scan_string(&parser->scanner, &item.value));
    TRY(heap_grow(parser->heap, (header->metadata_count + 1) * sizeof item,
                  &header->metadata_storage));
    header->metadata = header->metadata_storage.memory;
    header->metadata[header->metadata_count++] = item;
    return OPTIM_OK;
}

static optim_status parse_dtype(struct scanner *scanner, struct entry *entry) {
    TRY(scan_string(scanner, &entry->dtype_name));
    for (int dtype = OTHER_DTYPE + 1; dtype < DTYPES; dtype++)
        if (strcmp(entry->dtype_name, dtype_name(dtype)) == 0)
            entry->dtype = dtype;
    return OPTIM_OK;
}

static optim_status parse_shape(struct scanner *scanner, struct entry *entry) {
    TRY(expect_token(scanner, "["));
    if (accept_token(scanner, "]"))
        return OPTIM_OK;
    do {
        int64_t extent;
        TRY(scan_count(scanner, &extent));
        if (__builtin_mul_overflow(entry->count, extent, &entry->count))
            return FAIL(OPTIM_ERROR_BAD_FILE, "the shape of %s overflows", quote(entry->name).text);
        if (entry->dims < OPTIM_MAX_DIMS)
            entry->shape[entry->dims] = extent;
        entry->dims++;
    } while (accept_token(scanner, ","));
    return expect_token(scanner, "]");
}

static optim_status parse_offsets(struct scanner *scanner, struct entry *entry) {
    TRY(expect_token(scanner, "["));
    TRY(scan_count(scanner, &entry->begin));
    TRY(expect_token(scanner, ","));
    TRY(scan_count(scanner, &entry->end));
    return expect_token(scanner, "]");
}

static optim_status parse_field(struct parser *parser, const char *key) {
    static const struct {
        const char *key;
        optim_status (*parse)(struct scanner *, struct entry *);
    } fields[ENTRY_FIELDS] = {
        {"dtype", parse_dtype}, {"shape", parse_shape}, {"data_offsets", parse_offsets}};
    for (int field = 0; field < ENTRY_FIELDS; field++) {
        if (strcmp(key, fields[field].key) != 0)
            continue;
        if (parser->seen_fields >> field & 1)
            return FAIL(OPTIM_ERROR_BAD_FILE, "%s has a repeated field, %s",
                        quote(parser->entry.name).text, quote(key).text);
        parser->seen_fields |= 1U << field;
        return fields[field].parse(&parser->scanner, &parser->entry);
    }
    return skip_value(&parser->scanner);
}

/* Of a dtype that is never loaded, only the place has to be right. */
static bool fills_its_place(const struct entry *entry) {
    int64_t bytes = entry->end - entry->begin;
    if (entry->dtype != OTHER_DTYPE &&
        __builtin_mul_overflow(entry->count, dtype_width(entry->dtype), &bytes))
        return false;
    return bytes >= 0 && bytes == entry->end - entry->begin;
}

static optim_status parse_entry(struct parser *parser, const char *name) {
    struct header *header = parser->header;
    parser->entry = (struct entry){.name = name, .count = 1};
    parser->seen_fields = 0;
    TRY(parse_object(parser, parse_field));
    if (parser->seen_fields != ALL_FIELDS)
        return FAIL(OPTIM_ERROR_BAD_FILE, "%s lacks dtype, shape or data_offsets",
                    quote(name).text);
    if (!fills_its_place(&parser->entry))
        return FAIL(OPTIM_ERROR_BAD_FILE, "the data_offsets of %s do not fit its dtype and shape",
                    quote(name).text);
    TRY(heap_grow(parser->heap, (header->entry_count + 1) * sizeof(struct entry),
                  &header->entry_storage));
    header->entries = header->entry_storage.memory;
    header->entries[header->entry_count++] = parser->entry;
    return OPTIM_OK;
}

static optim_status parse_member(struct parser *parser, const char *name) {
    if (strcmp(name, METADATA_NAME) != 0)
        return parse_entry(parser, name);
    if (parser->has_metadata)
        return repeated(name);
    parser->has_metadata = true;
    return accept_token(&parser->scanner, "null") ? OPTIM_OK
                                                  : parse_object(parser, parse_metadata_item);
}

static optim_status sort(struct heap *heap, void *items, size_t count, size_t width,
                         int (*compare)(const void *, const void *)) {
    struct allocation spare;
    TRY(heap_allocate(heap, ON_HOST, count / 2 * width, &spare));
    merge_sort(items, spare.memory, count, width, compare);
    heap_release(heap, ON_HOST, &spare);
    return OPTIM_OK;
}

static int by_place(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static optim_status check_places(struct heap *heap, struct header *header, int64_t data_bytes) {
    int64_t covered = 0;
    TRY(sort(heap, header->entries, header->entry_count, sizeof *header->entries, by_place));
    for (size_t i = 0; i < header->entry_count; i++) {
        if (header->entries[i].begin != covered)
            return FAIL(OPTIM_ERROR_BAD_FILE, "the data of %s leaves a gap or overlaps other data",
                        quote(header->entries[i].name).text);
        covered = header->entries[i].end;
    }
    if (covered == data_bytes || data_bytes == ANY_DATA_BYTES)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_BAD_FILE,
                "the file is %s: it has %" PRId64 " bytes of data, not %" PRId64,
                covered > data_bytes ? "truncated" : "too long", data_bytes, covered);
}

/* Entries and metadata items both start with their name. */
static const char *name_of(const void *item) {
    return *(const char *const *)item;
}

static int by_name(const void *a, const void *b) {
    return strcmp(name_of(a), name_of(b));
}

static optim_status sort_names(struct heap *heap, void *items, size_t count, size_t width) {
    TRY(sort(heap, items, count, width, by_name));
    for (size_t i = 1; i < count; i++) {
        const char *item = (const char *)items + i * width;
        if (by_name(item - width, item) == 0)
            return repeated(name_of(item));
    }
    return OPTIM_OK;
}

optim_status parse_header(struct heap *heap, char *text, size_t bytes, int64_t data_bytes,
                          struct header *header) {
    struct parser parser = {.scanner = {text, text}, .heap = heap, .header = header};
    TRY(parse_object(&parser, parse_member));
    TRY(expect_end(&parser.scanner, text + bytes));
    TRY(check_places(heap, header, data_bytes));
    TRY(sort_names(heap, header->entries, header->entry_count, sizeof *header->entries));
    return sort_names(heap, header->metadata, header->metadata_count, sizeof *header->metadata);
}

void release_header(struct heap *heap, struct header *header) {
    heap_release(heap, ON_HOST, &header->entry_storage);
    heap_release(heap, ON_HOST, &header->metadata_storage);
}

/* A name in two halves. */
struct joined {
    const char *head, *tail;
    size_t head_length;
};

static struct joined joined(const char *head, const char *tail) {
    return (struct joined){head, tail, strlen(head)};
}

static int compare_joined(const struct joined *name, const char *other) {
    const int order = strncmp(name->head, other, name->head_length);
    return order ? order : strcmp(name->tail, other + name->head_length);
}

/* The index of the first item that does not come before the name. */
static size_t place_of(const struct joined *name, const void *items, size_t count, size_t width) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (compare_joined(name, name_of((const char *)items + middle * width)) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct entry *find_entry(const struct header *header, const char *stem, const char *suffix) {
    const struct joined name = joined(stem, suffix);
    const size_t i = place_of(&name, header->entries, header->entry_count, sizeof(struct entry));
    return i < header->entry_count && compare_joined(&name, header->entries[i].name) == 0
               ? &header->entries[i]
               : NULL;
}

size_t find_entries_under(const struct header *header, const char *stem, size_t *end) {
    const struct joined name = joined(stem, ".");
    const struct entry *entries = header->entries;
    const size_t first = place_of(&name, entries, header->entry_count, sizeof *entries);
    for (*end = first; *end < header->entry_count; ++*end)
        if (strncmp(stem, entries[*end].name, name.head_length) != 0 ||
            entries[*end].name[name.head_length] != '.')
            break;
    return first;
}

const char *next_metadata(const struct header *header, const char *prefix, const char *stem,
                          size_t *place) {
    const struct joined name = joined(prefix, stem);
    for (; *place < header->metadata_count; ++*place) {
        const int order = compare_joined(&name, header->metadata[*place].key);
        if (order <= 0)
            return order == 0 ? header->metadata[*place].value : NULL;
    }
    return NULL;
}

const char *find_metadata(const struct header *header, const char *prefix, const char *stem) {
    const struct joined name = joined(prefix, stem);
    size_t place =
        place_of(&name, header->metadata, header->metadata_count, sizeof *header->metadata);
    return next_metadata(header, prefix, stem, &place);
}
