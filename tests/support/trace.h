/* Reads the safetensors files in tests/data/traces. docs/parity.md defines their format.
 * All memory lasts until release_buffers(), and a missing or damaged part fails the test. */
#ifndef SUPPORT_TRACE_H
#define SUPPORT_TRACE_H

#include <stdbool.h>
#include <stddef.h>

struct trace {
    const char *name;
    const char *header; /* JSON */
    const unsigned char *data;
    size_t data_bytes;
};

/* A tensor as a table of doubles, a row for each index of its first dimension. */
struct table {
    const double *values;
    int rows, columns;
};

/* `name` has no folder and no suffix. */
struct trace read_trace(const char *name);

__attribute__((format(printf, 2, 3))) bool trace_has(const struct trace *trace, const char *format,
                                                     ...);

/* The F32, F64 or I64 tensor with the given name. */
__attribute__((format(printf, 2, 3))) struct table trace_table(const struct trace *trace,
                                                               const char *format, ...);

const double *row_of(struct table table, int row);

#endif
