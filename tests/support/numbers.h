/* The number formats from their definitions, by arithmetic rather than by the library's bit tricks.
 */
#ifndef SUPPORT_NUMBERS_H
#define SUPPORT_NUMBERS_H

#include "optim.h"

size_t width_of(optim_dtype dtype);

/* That of the smallest normal number. */
int lowest_exponent(optim_dtype dtype);

/* To nearest, ties to even. */
double rounded_to(optim_dtype dtype, double value);

void encode(optim_dtype dtype, void *raw, int64_t i, double value);
double decode(optim_dtype dtype, const void *raw, int64_t i);

/* A bf16 weight and its remainder, in units of an f32's last place. */
double decode_split(uint16_t weight, int remainder);

#endif
