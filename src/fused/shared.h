/* This folder is compiled as C for the CPU and as C++ for the GPU. */
#ifndef FUSED_SHARED_H
#define FUSED_SHARED_H

#include <float.h>

#include "base/os/exact_math.h"
#include "optim.h"

/* Our builds turn contraction off with a flag. In any other, Clang and GCC's GNU dialects would
 * fuse products and sums by default. */
#if defined(__clang__) && !defined(__cplusplus)
#pragma STDC FP_CONTRACT OFF
#elif !defined(__STRICT_ANSI__) && !defined(__cplusplus)
#pragma GCC optimize("fp-contract=off")
#endif

/* Always inlined, so that constant arguments specialize the code. LANEWISE functions use a target's
 * lane primitives, which on the GPU exist in device code alone. */
#ifdef __CUDACC__
#define SHARED static __host__ __device__ __forceinline__
#define LANEWISE static __device__ __forceinline__
#else
#define SHARED static inline __attribute__((always_inline))
#define LANEWISE SHARED
#endif

#if defined(__CUDA_ARCH__)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define UNROLLED
#define ROLLED
#else
#define UNROLLED _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")
#endif

/* What a target does with subnormals by itself while an update runs. */
enum flush { NO_FLUSH, FLUSH_BEFORE_ROUNDING, FLUSH_AFTER_ROUNDING };

SHARED int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

SHARED int64_t divide_up(int64_t value, int64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

#endif
