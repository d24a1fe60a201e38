/* Takes the place of src/gpu/instructions.cuh. */
#ifndef EMULATOR_GPU_INSTRUCTIONS_CUH
#define EMULATOR_GPU_INSTRUCTIONS_CUH

#include "emulator_intrinsics.h"

namespace vendor {

float flushing_add(float a, float b);
float flushing_mul(float a, float b);
float flushing_mul_toward_zero(float a, float b);

/* These are correctly rounded here. A GPU's own are an ulp or two away. */
float approximate_reciprocal(float x);
float approximate_reciprocal_root(float x);

uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector);
uint32_t to_bf16_halves(float first, float second);

inline uint32_t multiply_add(uint32_t a, uint32_t b, uint32_t addend) {
    return a * b + addend;
}

using emulator::wait_for_previous_kernel;

inline void issue_loads_first() {}

inline void prefetch(const void * /* address */) {}

inline void let_next_kernel_start() {}

} // namespace vendor

#endif
