/* Not a JSON parser: it relies on the safetensors writer, which leaves out all optional space, and
 * on a little-endian host. */
#include "support/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/tensors.h"

enum { LARGEST_FILE = 1 << 24 };

static void *read_bytes(FILE *file, size_t bytes) {
    void *memory = make_scratch(bytes + 1); /* zeroed, so text ends in a NUL */
    EXPECT(fread(memory, 1, bytes, file) == bytes);
    return memory;
}

struct trace read_trace(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/traces/%s.safetensors", TEST_DATA, name);
    FILE *file = fopen(path, "rb");
    if (!file)
        fail_at(__FILE__, __LINE__, "cannot open %s", path);
    EXPECT(fseek(file, 0, SEEK_END) == 0);
    const size_t file_bytes = (size_t)ftell(file);
    EXPECT(file_bytes <= LARGEST_FILE && fseek(file, 0, SEEK_SET) == 0);

    const uint64_t header_bytes = *(uint64_t *)read_bytes(file, sizeof(uint64_t));
    EXPECT(header_bytes <= file_bytes - sizeof(uint64_t));
    struct trace trace = {.name = name, .header = read_bytes(file, header_bytes)};
    trace.data_bytes = file_bytes - sizeof(uint64_t) - header_bytes;
    trace.data = read_bytes(file, trace.data_bytes);
    fclose(file);
    return trace;
}

/* Just past the quote, bracket or brace that opens the value of the first such key in `json`. */
static const char *value_of(const struct trace *trace, const char *json, const char *key) {
    char quoted[128];
    const int length = snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *found = strstr(json, quoted);
    if (!found || !found[length])
        fail_at(__FILE__, __LINE__, "trace %s has no '%s'", trace->name, key);
    return found + length + 1;
}

static double decode(const char *dtype, const unsigned char *bytes) {
    union {
        float f32;
        double f64;
        int64_t i64;
    } value;
    if (!strncmp(dtype, "F32", 3)) {
        memcpy(&value, bytes, sizeof value.f32);
        return (double)value.f32;
    }
    memcpy(&value, bytes, sizeof value);
    if (!strncmp(dtype, "F64", 3))
        return value.f64;
    EXPECT(!strncmp(dtype, "I64", 3));
    return (double)value.i64;
}

bool trace_has(const struct trace *trace, const char *format, ...) {
    char name[64], quoted[sizeof name + 3];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    snprintf(quoted, sizeof quoted, "\"%s\":", name);
    return strstr(trace->header, quoted) != NULL;
}

struct table trace_table(const struct trace *trace, const char *format, ...) {
    char name[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);

    const char *entry = value_of(trace, trace->header, name);
    const char *dtype = value_of(trace, entry, "dtype");
    const size_t rows = strtoul(value_of(trace, entry, "shape"), NULL, 10);
    char *comma;
    const size_t begin = strtoul(value_of(trace, entry, "data_offsets"), &comma, 10);
    EXPECT(*comma == ',');
    const size_t end = strtoul(comma + 1, NULL, 10);
    EXPECT(begin < end && end <= trace->data_bytes);

    const size_t width = strncmp(dtype, "F32", 3) ? 8 : 4;
    const size_t count = (end - begin) / width;
    EXPECT(rows > 0 && count % rows == 0);
    double *values = make_scratch(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = decode(dtype, trace->data + begin + i * width);
    return (struct table){values, (int)rows, (int)(count / rows)};
}

const double *row_of(struct table table, int row) {
    EXPECT(row >= 0 && row < table.rows);
    return table.values + (ptrdiff_t)row * table.columns;
}
