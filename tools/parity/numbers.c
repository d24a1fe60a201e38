/* Reading a trace's values, once its structure has been checked. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/decode.h"
#include "core/fields.h"
#include "core/hyperparameters.h"
#include "fused/shared.h"
#include "program.h"
#include "trace.h"

void to_doubles(int dtype, const void *stored, int64_t count, double *values) {
    static struct encoded encoded;
    static union values decoded;
    const size_t width = (size_t)dtype_width(dtype);
    for (int64_t done = 0; done < count; done += DECODED_ELEMENTS) {
        encoded.dtype = dtype;
        encoded.count = lesser(count - done, DECODED_ELEMENTS);
        memcpy(&encoded.stored, (const char *)stored + (size_t)done * width,
               (size_t)encoded.count * width);
        decode_values(&encoded, OPTIM_F64, &decoded);
        memcpy(values + done, decoded.doubles, (size_t)encoded.count * sizeof *values);
    }
}

static double integer_at(int dtype, const void *stored, int64_t i) {
    if (dtype == DTYPE_I64)
        return (double)((const int64_t *)stored)[i];
    if (dtype == DTYPE_I32)
        return ((const int32_t *)stored)[i];
    if (dtype == DTYPE_I16)
        return ((const int16_t *)stored)[i];
    return dtype == DTYPE_I8 ? ((const int8_t *)stored)[i] : ((const uint8_t *)stored)[i];
}

void read_numbers(const struct trace *trace, const struct entry *entry, int64_t first,
                  int64_t count, double *values) {
    const int width = dtype_width(entry->dtype);
    void *stored = allocate(count, (size_t)width);
    require(read_entry(&trace->source, entry, first * width, stored, (size_t)(count * width)));
    if (is_real(entry->dtype))
        to_doubles(entry->dtype, stored, count, values);
    for (int64_t i = 0; !is_real(entry->dtype) && i < count; i++)
        values[i] = integer_at(entry->dtype, stored, i);
    free(stored);
}

double value_at(const struct trace *trace, const struct entry *entry, int64_t step,
                double otherwise) {
    if (entry)
        read_numbers(trace, entry, entry->count > 1 ? step : 0, 1, &otherwise);
    return otherwise;
}

optim_config config_at(const struct trace *trace, const struct traced *tensor, int64_t step) {
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.seed = tensor->seed;
    for (int i = 0; group_fields[i].name; i++) {
        if (!tensor->options[i])
            continue;
        const double value = value_at(trace, tensor->options[i], step, 0);
        uint64_t bits = value != 0;
        if (group_fields[i].type == REAL)
            memcpy(&bits, &value, sizeof bits);
        set_field(&group_fields[i], &config, bits);
    }
    if (check_config(&config) != OPTIM_OK)
        fail("at step %" PRId64 "%s%s: %s", step + 1, *tensor->name ? ", in " : "", tensor->name,
             optim_last_error());
    return config;
}

const struct field *field_named(const char *name) {
    const struct field *field = group_fields;
    while (strcmp(field->name, name) != 0)
        field++;
    return field;
}

static double *series_of(const struct trace *trace, const struct entry *entry, double otherwise) {
    double *values = allocate(trace->steps, sizeof *values);
    values[0] = otherwise;
    if (entry)
        read_numbers(trace, entry, 0, entry->count, values);
    for (int64_t step = entry ? entry->count : 1; step < trace->steps; step++)
        values[step] = values[0];
    return values;
}

double *option_by_step(const struct trace *trace, const struct traced *tensor, const char *name) {
    const optim_config defaults = OPTIM_ADAM_DEFAULTS;
    const struct field *field = field_named(name);
    double by_default = 0;
    memcpy(&by_default, (const char *)&defaults + field->offset, sizeof by_default);
    double *values = series_of(trace, tensor->options[field - group_fields], by_default);
    double *stepped = series_of(trace, tensor->stepped, 1);
    for (int64_t step = 0; step < trace->steps; step++)
        values[step] = stepped[step] != 0 ? values[step] : (double)NAN;
    free(stepped);
    return values;
}

struct traced_gradient make_gradient(const struct traced *tensor) {
    const int64_t most =
        tensor->rows ? tensor->most_rows * tensor->formats.row_width : tensor->count;
    return (struct traced_gradient){
        .values = allocate(most, sizeof(double)),
        .rows = tensor->rows ? allocate(tensor->most_rows, sizeof(int64_t)) : NULL,
        .count = most};
}

void free_gradient(struct traced_gradient *gradient) {
    free(gradient->values);
    free(gradient->rows);
}

bool read_gradient(const struct trace *trace, const struct traced *tensor, int64_t step,
                   struct traced_gradient *gradient) {
    const int64_t width = tensor->formats.row_width;
    if (value_at(trace, tensor->stepped, step, 1) == 0)
        return false;
    if (!tensor->rows) {
        read_numbers(trace, tensor->grad, step * tensor->count, tensor->count, gradient->values);
        return true;
    }
    const int64_t first = (int64_t)value_at(trace, tensor->row_offsets, step, 0);
    gradient->row_count = (int64_t)value_at(trace, tensor->row_offsets, step + 1, 0) - first;
    gradient->count = gradient->row_count * width;
    read_numbers(trace, tensor->rows, first, gradient->row_count, gradient->values);
    for (int64_t i = 0; i < gradient->row_count; i++) {
        const double row = gradient->values[i];
        if (!(row >= 0 && row * (double)width < (double)tensor->count && row == floor(row)))
            fail("\"%s\" lists %g, which is no row", tensor->rows->name, row);
        gradient->rows[i] = (int64_t)row;
    }
    read_numbers(trace, tensor->grad, first * width, gradient->count, gradient->values);
    return true;
}
