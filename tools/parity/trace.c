/* Finding a trace's tensors, and checking that their entries fit together. */
#include "trace.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/fields.h"
#include "program.h"

const struct result_kind result_kinds[RESULTS] = {{"weights", OPTIM_MASTER},
                                                  {"exp_avg", OPTIM_MOMENT1},
                                                  {"exp_avg_sq", OPTIM_MOMENT2},
                                                  {"max_exp_avg_sq", OPTIM_MOMENT2_MAX},
                                                  {"ema_weights", OPTIM_EMA}};

enum reach { OWN_FOLDER, ANY_ABOVE };

/* `folder` is empty or ends with a slash. All that it finds on the way up count as used. */
static const struct entry *find(const struct trace *trace, const char *folder, const char *key,
                                enum reach reach) {
    char *path = copy_of(folder, strlen(folder));
    struct entry *nearest = NULL;
    for (size_t length = strlen(path);; path[length] = '\0') {
        struct entry *entry = find_entry(&trace->source.header, path, key);
        if (entry)
            entry->claimed = true;
        nearest = nearest ? nearest : entry;
        if (length == 0 || reach == OWN_FOLDER)
            break;
        do
            length--;
        while (length > 0 && path[length - 1] != '/');
    }
    free(path);
    if (nearest && strcmp(nearest->dtype_name, "BOOL") == 0 &&
        nearest->end - nearest->begin == nearest->count)
        nearest->dtype = DTYPE_U8;
    if (nearest && nearest->dtype == OTHER_DTYPE)
        fail("\"%s\" has the dtype %s, which is not supported", nearest->name, nearest->dtype_name);
    return nearest;
}

static const struct entry *find_real(const struct trace *trace, const char *folder, const char *key,
                                     enum reach reach) {
    const struct entry *entry = find(trace, folder, key, reach);
    if (entry && !is_real(entry->dtype))
        fail("\"%s\" has the dtype %s, but must be F32, F64, F16 or BF16", entry->name,
             entry->dtype_name);
    return entry;
}

/* `entry` may be NULL. */
static void require_count(const struct entry *entry, int64_t rows, int64_t each, const char *what) {
    int64_t count = 0;
    if (entry && (__builtin_mul_overflow(rows, each, &count) || entry->count != count))
        fail("\"%s\" has %" PRId64 " values, but must have %" PRId64 " for each of %" PRId64 " %s",
             entry->name, entry->count, each, rows, what);
}

static int64_t whole_number(const struct trace *trace, const struct entry *entry, int64_t index,
                            int64_t least, int64_t most) {
    double value = 0;
    read_numbers(trace, entry, index, 1, &value);
    if (!(value >= (double)least && value <= (double)most && value == floor(value)))
        fail("\"%s\" has %g, but must have a whole number from %" PRId64 " to %" PRId64 " there",
             entry->name, value, least, most);
    return (int64_t)value;
}

static int64_t find_number(const struct trace *trace, const char *folder, const char *key,
                           int64_t least, int64_t most) {
    const struct entry *entry = find(trace, folder, key, ANY_ABOVE);
    require_count(entry, 1, 1, "tensors");
    return entry ? whole_number(trace, entry, 0, least, most) : 0;
}

/* All 64 bits of it, which a double would not hold. */
static uint64_t find_word(const struct trace *trace, const char *folder, const char *key) {
    const struct entry *entry = find(trace, folder, key, ANY_ABOVE);
    uint64_t word = 0;
    require_count(entry, 1, 1, "tensors");
    if (entry && entry->dtype != DTYPE_I64)
        fail("\"%s\" has the dtype %s, but must be I64", entry->name, entry->dtype_name);
    if (entry)
        require(read_entry(&trace->source, entry, 0, &word, sizeof word));
    return word;
}

static const struct entry *find_option(const struct trace *trace, const char *folder,
                                       const char *key) {
    const struct entry *entry = find(trace, folder, key, ANY_ABOVE);
    if (entry && entry->count != 1 && entry->count != trace->steps)
        fail("\"%s\" has %" PRId64 " values, but must have 1, or 1 for each of %" PRId64 " steps",
             entry->name, entry->count, trace->steps);
    return entry;
}

static void find_rows(struct trace *trace, const char *folder, struct traced *tensor) {
    const int64_t sparsity = find_number(trace, folder, "sparsity", 1, OPTIM_SPARSE_LAZY_PER_ROW);
    if (!tensor->row_offsets || tensor->start->dims == 0 || tensor->count == 0)
        fail("\"%s\" needs row_offsets beside it, and weights that have rows", tensor->rows->name);
    tensor->formats.sparsity = sparsity ? (optim_sparsity)sparsity : OPTIM_SPARSE_LAZY;
    tensor->formats.row_width = tensor->count / tensor->start->shape[0];
    if (sparsity == OPTIM_SPARSE_LAZY_PER_ROW)
        tensor->first_row_steps = find(trace, folder, "start.row_steps", ANY_ABOVE);
    require_count(tensor->first_row_steps, tensor->start->shape[0], 1, "rows");
    if (tensor->first_row_steps && tensor->first_row_steps->dtype != DTYPE_I64)
        fail("\"%s\" must be I64", tensor->first_row_steps->name);
    trace->steps = trace->steps ? trace->steps : tensor->row_offsets->count - 1;
    require_count(tensor->row_offsets, trace->steps + 1, 1, "borders of steps");
    require_count(tensor->grad, tensor->rows->count, tensor->formats.row_width, "listed rows");
    for (int64_t step = 0, last = 0; step <= trace->steps; step++) {
        const int64_t offset =
            whole_number(trace, tensor->row_offsets, step, last, tensor->rows->count);
        tensor->most_rows = offset - last > tensor->most_rows ? offset - last : tensor->most_rows;
        last = offset;
    }
}

static void find_gradients(struct trace *trace, const char *folder, struct traced *tensor) {
    tensor->start = find_real(trace, folder, "start", ANY_ABOVE);
    tensor->grad = find_real(trace, folder, "grad", ANY_ABOVE);
    if (!tensor->start || !tensor->grad)
        fail("there is \"%sweights\", but no \"%s%s\"", folder, folder,
             tensor->start ? "grad" : "start");
    tensor->count = tensor->start->count;
    tensor->rows = find(trace, folder, "rows", ANY_ABOVE);
    tensor->row_offsets = find(trace, folder, "row_offsets", ANY_ABOVE);
    if (tensor->rows) {
        find_rows(trace, folder, tensor);
        return;
    }
    if (trace->steps == 0 && tensor->count > 0)
        trace->steps = tensor->grad->count / tensor->count;
    require_count(tensor->grad, trace->steps ? trace->steps : 1, tensor->count, "steps");
}

static void find_settings(const struct trace *trace, const char *folder, struct traced *tensor) {
    for (int i = 0; group_fields[i].name; i++) {
        if (i == MOST_OPTIONS)
            abort();
        if (group_fields[i].type != WORD)
            tensor->options[i] = find_option(trace, folder, group_fields[i].name);
    }
    tensor->stepped = find_option(trace, folder, "stepped");
    tensor->first_step_count = find_number(trace, folder, "start.step", 0, INT64_C(1) << 53);
    tensor->first_norm_average = find_real(trace, folder, "start.norm_average", ANY_ABOVE);
    require_count(tensor->first_norm_average, 1, 2, "tensors");
    tensor->first_factors = find_real(trace, folder, "start.factors", ANY_ABOVE);
    require_count(tensor->first_factors, 1, 2, "tensors");
    tensor->seed = find_word(trace, folder, "seed");
    tensor->formats.noise_key = find_word(trace, folder, "noise_key");
    tensor->formats.dtype = (optim_dtype)tensor->start->dtype;
    tensor->formats.master_format =
        (optim_master)find_number(trace, folder, "master_format", 0, OPTIM_MASTER_F32_STOCHASTIC);
    tensor->formats.moment1_format =
        (optim_format)find_number(trace, folder, "moment1_format", 0, OPTIM_FORMAT_8BIT_LINEAR);
    tensor->formats.moment2_format =
        (optim_format)find_number(trace, folder, "moment2_format", 0, OPTIM_FORMAT_8BIT_AMSGRAD);
}

static void find_codings(const struct trace *trace, struct traced *tensor) {
    optim_tensor asked = tensor->formats;
    asked.size = sizeof asked;
    asked.count = tensor->count;
    for (int64_t step = 0; asked.moment1_format + asked.moment2_format && step < trace->steps;
         step++) {
        const optim_config config = config_at(trace, tensor, step);
        optim_layout layout = {OPTIM_LAYOUT_INIT};
        require(optim_get_layout(&config, &asked, &layout));
        tensor->has_linear_moment1 |= layout.moment1_format == OPTIM_FORMAT_8BIT_LINEAR;
        tensor->has_8bit_maximum |= layout.moment2_format == OPTIM_FORMAT_8BIT_AMSGRAD;
    }
    const bool paces_moment2 =
        asked.sparsity >= OPTIM_SPARSE_LAZY && asked.moment2_format == OPTIM_FORMAT_8BIT;
    tensor->was_coded_otherwise =
        trace->version == 1 &&
        (paces_moment2 || tensor->has_linear_moment1 || tensor->has_8bit_maximum);
}

static void find_results(const struct trace *trace, const char *folder, struct traced *tensor) {
    for (int k = 0; k < RESULTS; k++) {
        char key[32];
        snprintf(key, sizeof key, "start.%s", k == OF_WEIGHTS ? "master" : result_kinds[k].key);
        tensor->first_values[k] = find_real(trace, folder, key, ANY_ABOVE);
        require_count(tensor->first_values[k], 1, tensor->count, "tensors");
        snprintf(key, sizeof key, "%s.f64", result_kinds[k].key);
        const struct entry *own = find_real(trace, folder, result_kinds[k].key, OWN_FOLDER);
        const struct entry *wide = find_real(trace, folder, key, OWN_FOLDER);
        require_count(own, trace->checkpoint_count, tensor->count, "checkpoints");
        require_count(wide, trace->checkpoint_count, tensor->count, "checkpoints");
        if (wide && wide->dtype != OPTIM_F64)
            fail("\"%s\" has the dtype %s, but must be F64", wide->name, wide->dtype_name);
        if (own && own->dtype != OPTIM_F64 && tensor->start->dtype == OPTIM_F64)
            fail("\"%s\" is %s, but \"%s\" is F64: give that in the dtype of the run", own->name,
                 own->dtype_name, tensor->start->name);
        tensor->results[AS_RECORDED][k] = own && own->dtype != OPTIM_F64 ? own : NULL;
        tensor->results[IN_F64][k] = own && own->dtype == OPTIM_F64 ? own : wide;
    }
}

static void find_checkpoints(struct trace *trace) {
    const struct entry *entry = find(trace, "", "checkpoints", OWN_FOLDER);
    trace->checkpoint_count = entry ? entry->count : trace->steps;
    if (trace->steps <= 0 || trace->checkpoint_count == 0)
        fail("it has no %s, so there is nothing to compare", entry ? "checkpoint" : "step");
    trace->checkpoints = allocate(trace->checkpoint_count, sizeof *trace->checkpoints);
    for (int64_t i = 0, last = 0; i < trace->checkpoint_count; i++)
        last = trace->checkpoints[i] =
            entry ? whole_number(trace, entry, i, last + 1, trace->steps) : i + 1;
}

/* NULL unless the entry is a tensor's "weights". */
static char *folder_of(const struct entry *entry) {
    const char *slash = strrchr(entry->name, '/'), *key = slash ? slash + 1 : entry->name;
    return strcmp(key, result_kinds[OF_WEIGHTS].key) == 0
               ? copy_of(entry->name, (size_t)(key - entry->name))
               : NULL;
}

/* A name with a slip in it would otherwise pass for a default. */
static void refuse_unused(const struct header *header) {
    for (const struct entry *entry = header->entries; entry < header->entries + header->entry_count;
         entry++)
        if (!entry->claimed && strncmp(entry->name, "notes/", strlen("notes/")) != 0)
            fail("\"%s\" is no part of a trace, or of a tensor that has \"weights\"; put your own "
                 "entries under \"notes/\"",
                 entry->name);
}

void open_trace(struct trace *trace, const char *path) {
    *trace = (struct trace){0};
    require(open_source(&trace->source, host_heap(), path, NULL));
    const struct header *header = &trace->source.header;
    const char *version = find_metadata(header, "optim_trace", "");
    trace->version = version && strcmp(version, "2") == 0 ? 2 : 1;
    if (version && strcmp(version, "1") != 0 && trace->version == 1)
        fail("it is a trace of version %s, but this program reads versions 1 and 2", version);

    trace->tensors = allocate((int64_t)header->entry_count, sizeof *trace->tensors);
    for (size_t i = 0; i < header->entry_count; i++) {
        struct traced *tensor = &trace->tensors[trace->tensor_count];
        tensor->name = folder_of(&header->entries[i]);
        if (!tensor->name)
            continue;
        trace->tensor_count++;
        find_gradients(trace, tensor->name, tensor);
    }
    if (trace->tensor_count == 0)
        fail("this is no trace: it has no entry \"weights\" or \"NAME/weights\"");
    find_checkpoints(trace);
    trace->max_grad_norm = find_option(trace, "", "max_grad_norm");
    trace->loss_scale = find_option(trace, "", "loss_scale");
    trace->check_finite = find_option(trace, "", "check_finite");
    for (struct traced *tensor = trace->tensors; tensor < trace->tensors + trace->tensor_count;
         tensor++) {
        find_settings(trace, tensor->name, tensor);
        find_results(trace, tensor->name, tensor);
        find_codings(trace, tensor);
        if (*tensor->name)
            tensor->name[strlen(tensor->name) - 1] = '\0';
    }
    refuse_unused(header);
}

bool has_results_in(const struct traced *tensor, enum precision precision) {
    for (int k = 0; k < RESULTS; k++)
        if (tensor->results[precision][k])
            return true;
    return false;
}

void close_trace(struct trace *trace) {
    for (int i = 0; i < trace->tensor_count; i++)
        free(trace->tensors[i].name);
    free(trace->tensors);
    free(trace->checkpoints);
    close_source(&trace->source);
}
