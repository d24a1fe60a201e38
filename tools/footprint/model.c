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

/* Beside an adapter, --include names what else is trained. */
static bool is_chosen(struct model *model, const char *name, size_t length) {
    char *own = copy_of(name, length), *whole = joined(model->prefix, strlen(model->prefix), own);
    const bool is_included = match_name(&model->include, whole);
    const bool is_excluded = match_name(&model->exclude, whole);
    const bool by_default = model->has_adapter ? model->reads_adapter : model->include.count == 0;
    free(whole);
    free(own);
    return (by_default || is_included) && !is_excluded;
}

void add_to_model(struct model *model, const char *name, size_t length,
                  struct parameter parameter) {
    if (parameter.count > MOST_PARAMETERS - model->parameters ||
        parameter.packed_bytes > MOST_PARAMETERS)
        fail("it has over 2^50 parameters");
    parameter.is_trained = is_chosen(model, name, length);
    require(heap_grow(host_heap(), (size_t)(model->tensor_count + 1) * sizeof parameter,
                      &model->storage));
    model->tensors = model->storage.memory;
    model->tensors[model->tensor_count++] = parameter;
    model->parameters += parameter.count;
    model->has_base |= !model->reads_adapter;
    if (!parameter.is_trained)
        return;
    model->trained_tensors++;
    model->trained_parameters += parameter.count;
    model->by_dtype[parameter.dtype] += parameter.count;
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

/* A file does not say which entries are PyTorch's buffers, but these are known by name. The causal
 * mask of GPT-2 and its relatives is called bias. */
static bool is_buffer(const struct entry *entry) {
    const char *dot = strrchr(entry->name, '.'), *last = dot ? dot + 1 : entry->name;
    if (strcmp(last, "bias") == 0)
        return entry->dims == 4 && entry->shape[0] == 1 && entry->shape[1] == 1 &&
               entry->shape[2] > 1 && entry->shape[2] == entry->shape[3];
    return is_among(last, strlen(last),
                    "masked_bias causal_mask inv_freq position_ids running_mean running_var "
                    "num_batches_tracked vera_a vera_b pvera_a pvera_b randlora_a randlora_b");
}

static struct parameter parameter_of(const struct entry *entry) {
    const bool is_c64 = strcmp(entry->dtype_name, "C64") == 0;
    if (is_real(entry->dtype))
        return (struct parameter){entry->count, .dtype = (optim_dtype)entry->dtype};
    if ((is_c64 || strcmp(entry->dtype_name, "C128") == 0) && entry->count <= MOST_PARAMETERS)
        return (struct parameter){2 * entry->count, is_c64 ? OPTIM_F32 : OPTIM_F64,
                                  .is_complex = true};
    return (struct parameter){entry->count, .packed_bytes = entry->end - entry->begin};
}

/* Quantized weights cannot be trained, but take their bytes where they are frozen. */
void add_entry(struct model *model, const struct source *source, const struct entry *entry) {
    const struct parameter parameter = parameter_of(entry);
    if (source->is_ours && !find_metadata(&source->header, TENSOR_PREFIX, entry->name))
        leave_out(model, entry, true);
    else if (!source->is_ours && is_buffer(entry))
        model->buffers++;
    else if (!parameter.dtype && is_chosen(model, entry->name, strlen(entry->name)))
        leave_out(model, entry, false);
    else
        add_to_model(model, entry->name, strlen(entry->name), parameter);
}

static void read_safetensors(struct model *model, const char *path) {
    struct source source;
    require(open_header(&source, host_heap(), path));
    for (size_t i = 0; i < source.header.entry_count; i++)
        if (!model->reads_adapter || !is_surplus(path, source.header.entries[i].name))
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
    return dot && is_among(dot + 1, strlen(dot + 1), extension);
}

char *text_of(const char *path) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct input_file file = {0};
    int64_t length = 0;
    require(open_input(&file, path, &length));
    if (length > MOST_HEADER_BYTES)
        fail("a list may have at most %d bytes" NO_SAFETENSORS, MOST_HEADER_BYTES);
    char *text = allocate(length, 1);
    require(read_input(&file, 0, text, (size_t)length));
    close_input(&file);
    if (strlen(text) != (size_t)length)
        fail("it is not text in UTF-8" NO_SAFETENSORS);
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        memmove(text, text + strlen(byte_order_mark), (size_t)length + 1 - strlen(byte_order_mark));
    return text;
}

static void read_text(struct model *model, const char *path) {
    char *text = text_of(path);
    if (has_extension(path, "json"))
        read_index(model, text, path);
    else
        read_list(model, text);
    free(text);
}

void read_file(struct model *model, const char *path) {
    current_file = path;
    if (has_extension(path, "bin pt pth ckpt"))
        fail("for PyTorch's own format, load the model and call "
             "liboptim.torch.footprint" NO_SAFETENSORS);
    (has_extension(path, "safetensors") ? read_safetensors : read_text)(model, path);
}

const char *file_name_of(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !strchr("/\\", name[-1]))
        name--;
    return name;
}

void read_model(struct model *model, char *const *paths, int count) {
    model->prefix = "";
    for (int i = 0; i < count; i++)
        model->has_adapter |= is_adapter(paths[i]);
    for (int i = 0; i < count; i++) {
        const int64_t before = model->parameters;
        model->reads_adapter = is_adapter(paths[i]);
        (kind_of_path(paths[i]) == A_FOLDER ? read_folder : read_file)(model, paths[i]);
        current_file = paths[i];
        if (model->parameters == before)
            fail("it lists no weights of F32, F64, F16 or BF16");
    }
    current_file = NULL;
    require_matches(&model->include, "include");
    require_matches(&model->exclude, "exclude");
    if (model->trained_parameters == 0)
        fail("no weights are left to train");
}
