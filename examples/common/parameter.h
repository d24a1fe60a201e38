/* Dense weights and their gradient. BLAS computes in f32, so bf16 ones have f32 working copies. */
#ifndef EXAMPLES_PARAMETER_H
#define EXAMPLES_PARAMETER_H

#include "rng.h"

#include <optim.h>

/* The upper half of a float. Narrowing rounds to nearest, with ties to even. */
typedef uint16_t bf16;
void bf16_widen(int64_t count, const bf16 *from, float *to);
void bf16_narrow(int64_t count, const float *from, bf16 *to);

typedef struct parameter {
    int64_t count;
    float *values, *grad;          /* what the passes read and write */
    bf16 *bf16_values, *bf16_grad; /* what the optimizer has in their place; NULL for f32 */
} parameter;

/* Starts uniform within `bound`, with no gradient. The dtype is OPTIM_F32 or OPTIM_BF16. */
parameter parameter_create(int64_t count, optim_dtype dtype, float bound, rng *generator);
void parameter_allocate_grad(parameter *weights);
void parameter_free(parameter *weights);

/* Its buffers, count and dtype, for optim_add. */
optim_tensor parameter_tensor(const parameter *weights);

/* Call the first before reading `values`, and the second after writing `grad`. */
void parameter_widen_values(const parameter *weights);
void parameter_narrow_grad(const parameter *weights);

#endif
