/* Tensors on the device under test, read and written as doubles. */
#ifndef SUPPORT_TENSORS_H
#define SUPPORT_TENSORS_H

#include "support/device.h"
#include "support/expect.h"

/* Every tensor has the first PARTS. Only some have W, the master, or E, the ema. */
enum part { P, G, M, V, VMAX, PARTS, W = PARTS, E, ALL_PARTS };

struct spec {
    int64_t count;
    optim_dtype dtype;
    int32_t group;
    optim_dtype grad_dtype;
    optim_master master_format;
    optim_format moment1_format, moment2_format;
    optim_sparsity sparsity;
    int64_t row_width;
    int offsets[ALL_PARTS]; /* in elements, from a 256-byte boundary */
    bool ema;
};
#define MOMENTS(format) .moment1_format = (format), .moment2_format = (format)

/* Its master, if any, is f32 unless the spec names another. Compact state is laid out as
 * docs/formats.md says, and is read here by code of the tests' own.
 *
 * Weights, gradient and any ema 1, and zeroed state of its own, moment2_max included. A sparse
 * tensor starts without a gradient. */
optim_tensor make_tensor(struct spec spec);
#define TENSOR(...) make_tensor((struct spec){.count = __VA_ARGS__})

/* Puts in the formats that the library would choose, which state of the caller's own must name. */
void name_formats_under(const optim_config *config, struct spec *spec);

/* Gives a sparse tensor these rows as its gradient. Its part G is then their values. */
void give_rows(optim_tensor *tensor, optim_index_type index_type, const int64_t *indices,
               int64_t count, const double *values);

/* Gives a lazy table of its own state an ema_stamps and an ema_clock. */
void give_stamps(optim_tensor *tensor);

/* A zeroed device buffer between two sentinels. */
void *make_buffer(size_t bytes, size_t offset_bytes);

/* The same, holding a copy of host memory. */
void *make_copy(const void *values, size_t bytes);

/* Zeroed host memory that lives as long as those buffers. */
void *make_scratch(size_t bytes);

/* Has these destroyed just before the buffers are freed. Either may be NULL. */
void destroy_with_buffers(optim_optimizer *optimizer, optim_context *context);

/* Frees all of the above, and fails if a sentinel was written. */
void release_buffers(void);

/* A Test that ends with release_buffers(). */
#define TEST(suite, name)                                                                          \
    static void body_of_##suite##_##name(void);                                                    \
    Test(suite, name) {                                                                            \
        body_of_##suite##_##name();                                                                \
        release_buffers();                                                                         \
    }                                                                                              \
    static void body_of_##suite##_##name(void)

bool has_f32_copy(const optim_tensor *tensor);

void *part_of(const optim_tensor *tensor, enum part part);
void set_part(optim_tensor *tensor, enum part part, void *buffer);
optim_dtype part_dtype(const optim_tensor *tensor, enum part part);
int64_t part_count(const optim_tensor *tensor, enum part part);
size_t part_bytes(const optim_tensor *tensor, enum part part);
bool is_compact(const optim_tensor *tensor, enum part part);
size_t part_width(const optim_tensor *tensor, enum part part);

void put(const optim_tensor *tensor, enum part part, const double *values);
void put_at(const optim_tensor *tensor, enum part part, int64_t index, double value);
void fill(const optim_tensor *tensor, enum part part, double value);
void get(const optim_tensor *tensor, enum part part, double *values);
/* How far a rounding may have moved each element of a moment. */
void get_gaps(const optim_tensor *tensor, enum part moment, double *gaps);

double at(const optim_tensor *tensor, enum part part, int64_t index);
double factor_of(const optim_tensor *tensor, enum part part);
int64_t steps_of(const optim_tensor *tensor);
int64_t row_steps_of(const optim_tensor *tensor, int64_t row);
void set_steps(const optim_tensor *tensor, int64_t steps);

/* Every element is within `tolerance` of `wanted`. */
#define ALL_NEAR(tensor, part, wanted, tolerance)                                                  \
    expect_all_near_at(__FILE__, __LINE__, (tensor), (part), (wanted), (tolerance))
void expect_all_near_at(const char *file, int line, const optim_tensor *tensor, enum part part,
                        double wanted, double tolerance);

/* A hash of the bits of every buffer and step count. All NaNs count as one. */
uint64_t digest(const optim_tensor *tensors, int count);

/* The tensor as one would give it to optim_add, for the optimizer to allocate the state. */
optim_tensor without_state(optim_tensor tensor);

/* Adam with lr 0.1. One step on a fresh tensor gives p = 0.9, m = 0.1 and v = 0.001. */
optim_config base_config(void);

#endif
