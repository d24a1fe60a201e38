#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/json.h"
#include "checkpoint/settings.h"
#include "checkpoint/source.h"
#include "program.h"
#include "system.h"

/* It keeps every sum of bytes far from overflow. */
#define MOST_PARAMETERS (INT64_C(1) << 50)

void add_to_model(struct model *model, int64_t count, int dtype) {
    if (count > MOST_PARAMETERS - model->parameters)
        fail("it has over 2^50 parameters");
    require(
        heap_grow(host_heap(), (size_t)(model->tensor_count + 1) * sizeof count, &model->storage));
    model->counts = model->storage.memory;
    model->counts[model->tensor_count++] = count;
    model->parameters += count;
    model->by_dtype[dtype] += count;
}

optim_dtype usual_dtype(const struct model *model) {
    optim_dtype usual = OPTIM_F32;
    for (optim_dtype dtype = OPTIM_F32; dtype <= OPTIM_BF16; dtype++)
        usual = model->by_dtype[dtype] > model->by_dtype[usual] ? dtype : usual;
    return usual;
}

static void leave_out(struct model *model, const struct entry *entry, bool is_state) {
    model->left_out++;
    if (is_state || entry->count <= model->largest_other.count)
        return;
    model->largest_other.count = entry->count;
    snprintf(model->largest_other.dtype, sizeof model->largest_other.dtype, "%s",
             entry->dtype_name);
}

/* Of a checkpoint of liboptim's, only the weights count. */
static void read_safetensors(struct model *model, const char *path) {
    struct source source;
    require(open_header(&source, host_heap(), current_file = path));
    for (size_t i = 0; i < source.header.entry_count; i++) {
        const struct entry *entry = &source.header.entries[i];
        if (is_real(entry->dtype) &&
            (!source.is_ours || find_metadata(&source.header, TENSOR_PREFIX, entry->name)))
            add_to_model(model, entry->count, entry->dtype);
        else
            leave_out(model, entry, source.is_ours);
    }
    close_source(&source);
}

static char *joined(const char *folder, size_t length, const char *name) {
    char *path = allocate((int64_t)(length + strlen(name)), 1);
    snprintf(path, length + strlen(name) + 1, "%.*s%s", (int)length, folder, name);
    return path;
}

/* Passes over the start of an object's next member. NULL at the end of the object. */
static const char *next_key(struct scanner *scanner, bool is_first) {
    const char *key = NULL;
    if (accept_token(scanner, "}"))
        return NULL;
    if ((!is_first && expect_token(scanner, ",") != OPTIM_OK) ||
        scan_string(scanner, &key) != OPTIM_OK || expect_token(scanner, ":") != OPTIM_OK)
        fail("this is not valid JSON at byte %td", scanner->at - scanner->start);
    return key;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void read_shards(struct model *model, struct scanner *scanner, const char *index) {
    struct allocation storage = {0};
    const char **files = NULL;
    size_t count = 0, folder_length = strlen(index);
    require(expect_token(scanner, "{"));
    for (; next_key(scanner, count == 0); count++) {
        require(heap_grow(host_heap(), (count + 1) * sizeof *files, &storage));
        files = storage.memory;
        require(scan_string(scanner, &files[count]));
    }
    while (folder_length > 0 && !strchr("/\\", index[folder_length - 1]))
        folder_length--;
    if (count > 0)
        qsort(files, count, sizeof *files, by_text);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && by_text(&files[i - 1], &files[i]) == 0)
            continue;
        char *path = joined(index, folder_length, files[i]);
        read_safetensors(model, path);
        current_file = index;
        free(path);
    }
    heap_release(host_heap(), ON_HOST, &storage);
}

static void read_index(struct model *model, struct scanner *scanner, const char *path) {
    const char *key = next_key(scanner, true);
    for (; key && strcmp(key, "weight_map") != 0; key = next_key(scanner, false))
        require(skip_value(scanner));
    if (!key)
        fail("this JSON has no \"weight_map\", so it is no model.safetensors.index.json");
    read_shards(model, scanner, path);
}

static void read_text(struct model *model, const struct input_file *file, int64_t length,
                      const char *path) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (length > MOST_HEADER_BYTES)
        fail("it is no safetensors file, and a list may have at most %d bytes", MOST_HEADER_BYTES);
    char *bytes = allocate(length, 1), *text = bytes;
    require(read_input(file, 0, bytes, (size_t)length));
    if (strlen(text) != (size_t)length)
        fail("it is neither a safetensors file nor text in UTF-8");
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    struct scanner scanner = {text, text};
    if (accept_token(&scanner, "{"))
        read_index(model, &scanner, path);
    else
        read_list(model, text);
    free(bytes);
}

/* The length of a header has zeros at its top, which no text has. The library's reader knows the
 * other kinds of binary file by name. */
static bool is_binary(const char start[LENGTH_BYTES]) {
    static const char *const marks[] = {"PK\3\4", "\x1f\x8b", "version "};
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (memcmp(start, marks[i], strlen(marks[i])) == 0)
            return true;
    return start[LENGTH_BYTES - 1] == 0 && start[LENGTH_BYTES - 2] == 0;
}

static void read_file(struct model *model, const char *path) {
    struct input_file file = {0};
    int64_t length = 0;
    char start[LENGTH_BYTES];
    require(open_input(&file, current_file = path, &length));
    if (length >= LENGTH_BYTES)
        require(read_input(&file, 0, start, sizeof start));
    if (length >= LENGTH_BYTES && is_binary(start))
        read_safetensors(model, path);
    else
        read_text(model, &file, length, path);
    close_input(&file);
}

static void read_folder(struct model *model, const char *folder) {
    static const char *const names[] = {"/model.safetensors.index.json", "/model.safetensors"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        char *path = joined(folder, strlen(folder), names[i]);
        const bool exists = kind_of_path(path) != NOTHING_THERE;
        if (exists)
            read_file(model, path);
        current_file = folder;
        free(path);
        if (exists)
            return;
    }
    fail("this folder has no %s and no %s", names[0] + 1, names[1] + 1);
}

struct model read_model(const char *path) {
    struct model model = {0};
    (kind_of_path(path) == A_FOLDER ? read_folder : read_file)(&model, path);
    if (model.parameters == 0)
        fail("it lists no weights of F32, F64, F16 or BF16");
    current_file = NULL;
    return model;
}
