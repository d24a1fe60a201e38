/* The types, variables and functions that are built into device code. */
#ifndef EMULATOR_INTRINSICS_H
#define EMULATOR_INTRINSICS_H

#include <algorithm>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "emulator_instructions.h"

struct alignas(8) uint2 {
    unsigned x, y;
};

struct uint3 {
    unsigned x, y, z;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

struct dim3 : uint3 {
    constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
        : uint3{width, height, depth} {}
};

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr unsigned WARP_LANES = 32;

void meet_block(const char *file, int line);

struct warp_answer {
    uint64_t value;  /* of the lane that was asked for; garbage if that took no part */
    unsigned ballot; /* the lanes whose value was not 0 */
};

unsigned lane();
warp_answer meet_warp(unsigned mask, uint64_t value, unsigned source_lane);

template <class T> T value_of_lane(unsigned mask, T value, unsigned source_lane) {
    static_assert(sizeof value == 4 || sizeof value == 8, "a shuffle moves 32 or 64 bits");
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = meet_warp(mask, bits, source_lane).value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

} // namespace emulator

inline void __syncthreads(const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
    emulator::meet_block(file, line);
}

inline void __syncwarp(unsigned mask = ~0U) {
    emulator::meet_warp(mask, 0, 0);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return emulator::meet_warp(mask, predicate != 0, 0).ballot;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
    return emulator::value_of_lane(mask, value, emulator::lane() ^ (unsigned)lane_mask);
}

inline int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

inline unsigned __vmaxu2(unsigned a, unsigned b) {
    return std::max(a >> 16, b >> 16) << 16 | std::max(a & 0xffff, b & 0xffff);
}

inline unsigned __vminu2(unsigned a, unsigned b) {
    return std::min(a >> 16, b >> 16) << 16 | std::min(a & 0xffff, b & 0xffff);
}

template <class T> T __ldcg(const T *address) {
    emulator::check_global_access(address, sizeof(T));
    T value;
    memcpy(&value, address, sizeof value);
    return value;
}

template <class T> T __ldca(const T *address) {
    return __ldcg(address);
}

template <class T> void __stcg(T *address, T value) {
    emulator::check_global_access(address, sizeof value);
    memcpy(address, &value, sizeof value);
}

/* Threads take turns only at barriers, so memory is always in order and any update is atomic. */

inline void __threadfence() {}

template <class T> T atomicAdd(T *address, T value) {
    const T old = *address;
    *address += value;
    return old;
}

inline unsigned atomicInc(unsigned *address, unsigned last) {
    const unsigned old = *address;
    *address = old >= last ? 0 : old + 1;
    return old;
}

#endif
