#include "support/tensors.h"

#include <stdlib.h>

#include "support/moments.h"
#include "support/numbers.h"

enum { MARGIN = 256, SENTINEL = 0xa5 };

static _Thread_local struct allocation {
    struct allocation *earlier;
    char *device; /* NULL for scratch */
    size_t start, bytes;
    optim_optimizer *optimizer;
    optim_context *context;
    _Alignas(max_align_t) char scratch[];
} * latest;

static struct allocation *remember(size_t scratch_bytes) {
    struct allocation *allocation = calloc(1, sizeof *allocation + scratch_bytes);
    EXPECT(allocation);
    allocation->earlier = latest;
    return latest = allocation;
}

void *make_scratch(size_t bytes) {
    return remember(bytes)->scratch;
}

void *make_buffer(size_t bytes, size_t offset_bytes) {
    struct allocation *buffer = remember(0);
    buffer->start = MARGIN + offset_bytes;
    buffer->bytes = bytes;
    const size_t total = buffer->start + bytes + MARGIN;
    char *image = malloc(total);
    buffer->device = device_allocate(total);
    EXPECT(image && buffer->device);
    memset(image, SENTINEL, total);
    memset(image + buffer->start, 0, bytes);
    to_device(buffer->device, image, total);
    free(image);
    return buffer->device + buffer->start;
}

void *make_copy(const void *values, size_t bytes) {
    void *buffer = make_buffer(bytes, 0);
    to_device(buffer, values, bytes);
    return buffer;
}

static void expect_sentinel(const char *margin) {
    unsigned char bytes[MARGIN];
    to_host(bytes, margin, MARGIN);
    for (int i = 0; i < MARGIN; i++)
        EXPECT(bytes[i] == SENTINEL);
}

void destroy_with_buffers(optim_optimizer *optimizer, optim_context *context) {
    struct allocation *objects = remember(0);
    objects->optimizer = optimizer;
    objects->context = context;
}

void release_buffers(void) {
    for (const struct allocation *each = latest; each; each = each->earlier) {
        if (each->optimizer)
            OK(optim_destroy(each->optimizer));
        if (each->context)
            OK(optim_context_destroy(each->context));
    }
    while (latest) {
        struct allocation *done = latest;
        if (done->device) {
            expect_sentinel(done->device + done->start - MARGIN);
            expect_sentinel(done->device + done->start + done->bytes);
            device_release(done->device);
        }
        latest = done->earlier;
        free(done);
    }
}

void *part_of(const optim_tensor *tensor, enum part part) {
    void *parts[ALL_PARTS] = {
        tensor->data,        tensor->rows ? tensor->rows->values : tensor->grad,
        tensor->moment1,     tensor->moment2,
        tensor->moment2_max, tensor->master,
        tensor->ema};
    return parts[part];
}

void set_part(optim_tensor *tensor, enum part part, void *buffer) {
    void **parts[ALL_PARTS] = {&tensor->data,    &tensor->grad,        &tensor->moment1,
                               &tensor->moment2, &tensor->moment2_max, &tensor->master,
                               &tensor->ema};
    *parts[part] = buffer;
}

static optim_format part_format(const optim_tensor *tensor, enum part part) {
    if (part == M)
        return tensor->moment1_format;
    return part == V || part == VMAX ? tensor->moment2_format : OPTIM_FORMAT_DEFAULT;
}

bool has_f32_copy(const optim_tensor *tensor) {
    return tensor->master_format == OPTIM_MASTER_F32 ||
           tensor->master_format == OPTIM_MASTER_F32_STOCHASTIC;
}

/* It cannot be set with `put`. */
bool is_compact(const optim_tensor *tensor, enum part part) {
    return part == W ? tensor->master_format >= OPTIM_MASTER_SPLIT16 && !has_f32_copy(tensor)
                     : code_bits(part_format(tensor, part)) != 0;
}

optim_dtype part_dtype(const optim_tensor *tensor, enum part part) {
    if (part == G && tensor->grad_dtype)
        return tensor->grad_dtype;
    if (part_format(tensor, part) == OPTIM_FORMAT_BF16)
        return OPTIM_BF16;
    return tensor->dtype && (part <= G || tensor->dtype == OPTIM_F64) ? tensor->dtype : OPTIM_F32;
}

int64_t part_count(const optim_tensor *tensor, enum part part) {
    return part == G && tensor->rows ? tensor->rows->count * tensor->row_width : tensor->count;
}

size_t part_width(const optim_tensor *tensor, enum part part) {
    if (is_compact(tensor, part))
        return part == W && tensor->master_format == OPTIM_MASTER_SPLIT16 ? 2 : 1;
    return width_of(part_dtype(tensor, part));
}

size_t part_bytes(const optim_tensor *tensor, enum part part) {
    const size_t count = (size_t)part_count(tensor, part);
    const size_t bits = (size_t)code_bits(part_format(tensor, part));
    if (bits == 0)
        return count * part_width(tensor, part);
    return (count * bits + 7) / 8 + (part == VMAX ? 0 : (count + 15) / 16);
}

double factor_of(const optim_tensor *tensor, enum part part) {
    double factor = 0;
    if (tensor->factors && part <= V && is_compact(tensor, part) &&
        part_format(tensor, part) != OPTIM_FORMAT_8BIT_AMSGRAD)
        to_host(&factor, &tensor->factors[part - M], sizeof factor);
    return factor == 0 ? 1 : factor;
}

/* The values, or with `gaps` how far a rounding may have moved them. */
static void get_compact(const optim_tensor *tensor, enum part part, int64_t first, int64_t count,
                        double *values, bool gaps) {
    void *raw[E] = {0};
    for (enum part each = P; each < E; each++) {
        if (each == G || !part_of(tensor, each))
            continue;
        EXPECT((raw[each] = malloc(part_bytes(tensor, each) + 1)));
        to_host(raw[each], part_of(tensor, each), part_bytes(tensor, each));
    }
    const double factor = factor_of(tensor, part);
    for (int64_t i = first; i < first + count; i++) {
        if (part == W) {
            values[i - first] =
                decode_split(((const uint16_t *)raw[P])[i],
                             part_width(tensor, W) == 2 ? ((const int16_t *)raw[W])[i]
                                                        : ((const int8_t *)raw[W])[i] * 256);
            continue;
        }
        const struct stored x =
            stored_moment(tensor, (const void *[]){raw[M], raw[V], raw[VMAX]}, (int)(part - M), i);
        values[i - first] = (gaps ? x.gap : x.value) / factor;
    }
    for (enum part each = P; each < E; each++)
        free(raw[each]);
}

void get_gaps(const optim_tensor *tensor, enum part moment, double *gaps) {
    get_compact(tensor, moment, 0, tensor->count, gaps, true);
}

static void put_range(const optim_tensor *tensor, enum part part, int64_t first, int64_t count,
                      const double *values, int stride) {
    const size_t width = part_width(tensor, part);
    void *raw = malloc((size_t)count * width + 1);
    EXPECT(raw && !is_compact(tensor, part));
    for (int64_t i = 0; i < count; i++)
        encode(part_dtype(tensor, part), raw, i, values[i * stride]);
    to_device((char *)part_of(tensor, part) + (size_t)first * width, raw, (size_t)count * width);
    free(raw);
}

static void get_range(const optim_tensor *tensor, enum part part, int64_t first, int64_t count,
                      double *values) {
    if (is_compact(tensor, part)) {
        get_compact(tensor, part, first, count, values, false);
        return;
    }
    const size_t width = part_width(tensor, part);
    void *raw = malloc((size_t)count * width + 1);
    EXPECT(raw);
    to_host(raw, (char *)part_of(tensor, part) + (size_t)first * width, (size_t)count * width);
    for (int64_t i = 0; i < count; i++)
        values[i] = decode(part_dtype(tensor, part), raw, i);
    free(raw);
}

void put(const optim_tensor *tensor, enum part part, const double *values) {
    put_range(tensor, part, 0, part_count(tensor, part), values, 1);
}

void put_at(const optim_tensor *tensor, enum part part, int64_t index, double value) {
    put_range(tensor, part, index, 1, &value, 1);
}

void fill(const optim_tensor *tensor, enum part part, double value) {
    put_range(tensor, part, 0, part_count(tensor, part), &value, 0);
}

void get(const optim_tensor *tensor, enum part part, double *values) {
    get_range(tensor, part, 0, part_count(tensor, part), values);
}

double at(const optim_tensor *tensor, enum part part, int64_t index) {
    double value;
    get_range(tensor, part, index, 1, &value);
    return value;
}

int64_t steps_of(const optim_tensor *tensor) {
    int64_t steps;
    to_host(&steps, tensor->step, sizeof steps);
    return steps;
}

void set_steps(const optim_tensor *tensor, int64_t steps) {
    to_device(tensor->step, &steps, sizeof steps);
}

int64_t row_steps_of(const optim_tensor *tensor, int64_t row) {
    int64_t steps;
    to_host(&steps, tensor->row_steps + row, sizeof steps);
    return steps;
}

optim_tensor make_tensor(struct spec spec) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT,
                           .count = spec.count,
                           .dtype = spec.dtype,
                           .grad_dtype = spec.grad_dtype,
                           .master_format = spec.master_format,
                           .moment1_format = spec.moment1_format,
                           .moment2_format = spec.moment2_format,
                           .sparsity = spec.sparsity,
                           .row_width = spec.row_width,
                           .group = spec.group,
                           .step = make_buffer(sizeof(int64_t), 0)};
    if (part_width(&tensor, P) == 2 && !spec.master_format)
        tensor.master_format = OPTIM_MASTER_F32;
    const bool absent[ALL_PARTS] = {[G] = spec.sparsity != OPTIM_DENSE,
                                    [M] = spec.moment1_format == OPTIM_FORMAT_NONE,
                                    [VMAX] = spec.moment2_format == OPTIM_FORMAT_8BIT ||
                                             spec.moment2_format == OPTIM_FORMAT_4BIT,
                                    [W] = tensor.master_format <= OPTIM_MASTER_NONE ||
                                          tensor.master_format == OPTIM_MASTER_STOCHASTIC,
                                    [E] = !spec.ema};
    for (enum part part = P; part < ALL_PARTS; part++) {
        if (absent[part])
            continue;
        set_part(&tensor, part,
                 make_buffer(part_bytes(&tensor, part),
                             (size_t)spec.offsets[part] * part_width(&tensor, part)));
        if (part <= G || part == E)
            fill(&tensor, part, 1);
    }
    if ((is_compact(&tensor, M) || is_compact(&tensor, V)) && spec.sparsity < OPTIM_SPARSE_LAZY)
        tensor.factors = make_buffer(sizeof(double[2]), 0);
    if (spec.sparsity == OPTIM_SPARSE_LAZY_PER_ROW)
        tensor.row_steps = make_buffer((size_t)(spec.count / spec.row_width) * sizeof(int64_t), 0);
    return tensor;
}

void name_formats_under(const optim_config *config, struct spec *spec) {
    optim_layout layout = {OPTIM_LAYOUT_INIT};
    OK(optim_get_layout(config,
                        &(optim_tensor){OPTIM_TENSOR_INIT, .moment1_format = spec->moment1_format,
                                        .moment2_format = spec->moment2_format,
                                        .sparsity = spec->sparsity, .row_width = spec->row_width},
                        &layout));
    spec->moment1_format = layout.moment1_format;
    spec->moment2_format = layout.moment2_format;
}

void give_rows(optim_tensor *tensor, optim_index_type index_type, const int64_t *indices,
               int64_t count, const double *values) {
    optim_rows *rows = make_scratch(sizeof *rows);
    int32_t *narrow = make_scratch((size_t)count * sizeof *narrow);
    for (int64_t i = 0; i < count; i++)
        narrow[i] = (int32_t)indices[i];
    *rows = (optim_rows){OPTIM_ROWS_INIT, .count = count, .index_type = index_type};
    tensor->grad = NULL;
    tensor->rows = rows;
    if (count == 0)
        return;
    rows->indices = index_type == OPTIM_INDEX_I32
                        ? make_copy(narrow, (size_t)count * sizeof *narrow)
                        : make_copy(indices, (size_t)count * sizeof *indices);
    rows->values = make_buffer((size_t)part_count(tensor, G) * part_width(tensor, G), 0);
    put(tensor, G, values);
}

void give_stamps(optim_tensor *tensor) {
    tensor->ema_stamps =
        make_buffer((size_t)(tensor->count / tensor->row_width) * sizeof(double), 0);
    tensor->ema_clock = make_buffer(sizeof(double), 0);
}

static double *values_of(const optim_tensor *tensor, enum part part) {
    double *values = calloc((size_t)part_count(tensor, part) + 1, sizeof *values);
    EXPECT(values);
    get(tensor, part, values);
    return values;
}

void expect_all_near_at(const char *file, int line, const optim_tensor *tensor, enum part part,
                        double wanted, double tolerance) {
    static const char *const names[ALL_PARTS] = {"p", "g", "m", "v", "vmax", "master", "ema"};
    double *values = values_of(tensor, part);
    for (int64_t i = 0; i < part_count(tensor, part); i++)
        expect_near_at(file, line, names[part], values[i], wanted, tolerance);
    free(values);
}

static uint64_t mixed(uint64_t hash, uint64_t bits) {
    hash = (hash ^ bits) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

uint64_t digest(const optim_tensor *tensors, int count) {
    uint64_t hash = 1;
    for (const optim_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        for (enum part part = P; part < ALL_PARTS; part++) {
            if (!part_of(tensor, part))
                continue;
            double *values = values_of(tensor, part);
            for (int64_t i = 0; i < part_count(tensor, part); i++) {
                uint64_t bits;
                memcpy(&bits, &values[i], sizeof bits);
                hash = mixed(hash, isnan(values[i]) ? UINT64_MAX : bits);
            }
            free(values);
        }
        for (int64_t row = 0; tensor->row_steps && row * tensor->row_width < tensor->count; row++)
            hash = mixed(hash, (uint64_t)row_steps_of(tensor, row));
        if (tensor->step)
            hash = mixed(hash, (uint64_t)steps_of(tensor));
    }
    return hash;
}

optim_tensor without_state(optim_tensor tensor) {
    tensor.moment1 = tensor.moment2 = tensor.moment2_max = tensor.master = tensor.ema = NULL;
    tensor.grad_sum = NULL;
    tensor.step = tensor.row_steps = NULL;
    tensor.factors = tensor.norm_average = tensor.ema_stamps = tensor.ema_clock = NULL;
    return tensor;
}

optim_config base_config(void) {
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = 0.1;
    return config;
}
