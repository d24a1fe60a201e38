/* The instructions that a kernel's source and its PTX have in common. */
#ifndef EMULATOR_INSTRUCTIONS_H
#define EMULATOR_INSTRUCTIONS_H

#include <stddef.h>
#include <stdint.h>

namespace emulator {

void wait_for_previous_kernel();
void check_global_access(const void *address, size_t bytes);

} // namespace emulator

namespace vendor {

float flushing_add(float a, float b);
float flushing_mul(float a, float b);
float flushing_mul_toward_zero(float a, float b);

/* Correctly rounded, unless EMULATOR_ESTIMATES asks for an end of their documented range. */
float approximate_reciprocal(float x);
float approximate_reciprocal_root(float x);

uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector);
uint32_t to_bf16_halves(float first, float second);

} // namespace vendor

#endif
