#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/settings.h"
#include "checkpoint/source.h"
#include "program.h"
#include "system.h"
#include "words.h"

/* It keeps every sum of bytes far from overflow. */
#define MOST_PARAMETERS (INT64_C(1) << 50)

#define NO_SAFETENSORS ", and the name of a safetensors file must end in .safetensors"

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

void add_entry(struct model *model, const struct source *source, const struct entry *entry) {
    if (is_real(entry->dtype) &&
        (!source->is_ours || find_metadata(&source->header, TENSOR_PREFIX, entry->name)))
        add_to_model(model, entry->count, entry->dtype);
    else
        leave_out(model, entry, source->is_ours);
}

static void read_safetensors(struct model *model, const char *path) {
    struct source source;
    require(open_header(&source, host_heap(), path));
    for (size_t i = 0; i < source.header.entry_count; i++)
        add_entry(model, &source, &source.header.entries[i]);
    close_source(&source);
}

char *joined(const char *folder, size_t length, const char *name) {
    char *path = allocate((int64_t)(length + strlen(name)), 1);
    snprintf(path, length + strlen(name) + 1, "%.*s%s", (int)length, folder, name);
    return path;
}

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && is_one_of(dot + 1, strlen(dot + 1), extension);
}

static void read_text(struct model *model, const char *path) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct input_file file = {0};
    int64_t length = 0;
    require(open_input(&file, path, &length));
    if (length > MOST_HEADER_BYTES)
        fail("a list may have at most %d bytes" NO_SAFETENSORS, MOST_HEADER_BYTES);
    char *bytes = allocate(length, 1), *text = bytes;
    require(read_input(&file, 0, bytes, (size_t)length));
    close_input(&file);
    if (strlen(text) != (size_t)length)
        fail("it is not text in UTF-8" NO_SAFETENSORS);
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    if (has_extension(path, "json"))
        read_index(model, text, path);
    else
        read_list(model, text);
    free(bytes);
}

static void read_file(struct model *model, const char *path) {
    current_file = path;
    (has_extension(path, "safetensors") ? read_safetensors : read_text)(model, path);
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
