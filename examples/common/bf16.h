/* bfloat16: the upper half of a float. */
#ifndef EXAMPLES_BF16_H
#define EXAMPLES_BF16_H

#include <stdint.h>

typedef uint16_t bf16;

void bf16_widen(int64_t count, const bf16 *from, float *to);

/* Rounds to nearest, with ties to even. */
void bf16_narrow(int64_t count, const float *from, bf16 *to);

#endif
