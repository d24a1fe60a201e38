/* A trace that is open for reading, with its structure checked. docs/parity.md defines the format.
 * Each call may fail(). */
#ifndef PARITY_TRACE_H
#define PARITY_TRACE_H

#include "checkpoint/source.h"

/* The buffers that a trace may have results for. */
enum result { OF_WEIGHTS, OF_MOMENT1, OF_MOMENT2, OF_MAXIMUM, OF_EMA, RESULTS };

extern const struct result_kind {
    const char *key;
    optim_state state;
} result_kinds[RESULTS];

/* A trace may have results in its own formats, in f64, or in both. */
enum precision { AS_RECORDED, IN_F64, PRECISIONS };

enum { MOST_OPTIONS = 32 };

/* An entry is NULL if the trace has none. */
struct traced {
    char *name;
    int64_t count;
    const struct entry *start, *grad, *stepped;
    const struct entry *rows, *row_offsets;
    const struct entry *first_values[RESULTS]; /* that of the weights is their master */
    const struct entry *first_norm_average, *first_factors, *first_row_steps;
    const struct entry *options[MOST_OPTIONS]; /* by group_fields */
    const struct entry *results[PRECISIONS][RESULTS];
    int64_t first_step_count, most_rows;
    uint64_t seed;
    optim_tensor formats; /* and the sparsity, and where its rounding noise comes from */
    /* At some step, an option makes the library code a moment otherwise than `formats` says. */
    bool has_linear_moment1, has_8bit_maximum;
    bool was_coded_otherwise; /* perhaps: the releases that wrote version 1 had no such codings */
};

struct trace {
    struct source source;
    struct traced *tensors;
    int tensor_count;
    int version; /* in version 1, an average moves only with its own update */
    int64_t steps;
    int64_t *checkpoints, checkpoint_count;
    const struct entry *max_grad_norm, *loss_scale, *check_finite;
};

void open_trace(struct trace *trace, const char *path);
void close_trace(struct trace *trace);

bool has_results_in(const struct traced *tensor, enum precision precision);

void read_numbers(const struct trace *trace, const struct entry *entry, int64_t first,
                  int64_t count, double *values);

/* Widens values of a real dtype that are in memory. */
void to_doubles(int dtype, const void *stored, int64_t count, double *values);

/* Of an entry that has one value, or one for each step. Steps count from 0. */
double value_at(const struct trace *trace, const struct entry *entry, int64_t step,
                double otherwise);

optim_config config_at(const struct trace *trace, const struct traced *tensor, int64_t step);

/* The row of group_fields for an option that exists. */
const struct field *field_named(const char *name);

/* A real option for each step, with NaN where the tensor has no gradient. The caller frees it. */
double *option_by_step(const struct trace *trace, const struct traced *tensor, const char *name);

struct traced_gradient {
    double *values;
    int64_t *rows;     /* NULL if it is dense */
    int64_t row_count; /* listed */
    int64_t count;     /* of values */
};

/* With room for any of the tensor's. */
struct traced_gradient make_gradient(const struct traced *tensor);
void free_gradient(struct traced_gradient *gradient);

/* False if the step has none for the tensor. */
bool read_gradient(const struct trace *trace, const struct traced *tensor, int64_t step,
                   struct traced_gradient *gradient);

#endif
