/* The shared rule, in f32 and in f64. */
#ifndef GPU_KERNELS_PRECISIONS_CUH
#define GPU_KERNELS_PRECISIONS_CUH

#include <string.h>
#include <type_traits>

#include "fused/coefficients.h"
#include "fused/rows.h"
#include "gpu/vendor/vendor.cuh"

namespace gpu {

/* Buffers are moved as words and used as elements. */
template <class T> struct __attribute__((may_alias)) element { T value; };

template <class T> LANEWISE T read_at(const char *buffer, int64_t i) {
    return reinterpret_cast<const element<T> *>(buffer)[i].value;
}

template <class T> LANEWISE void write_at(char *buffer, int64_t i, T value) {
    reinterpret_cast<element<T> *>(buffer)[i].value = value;
}

using words = uint32_t;

LANEWISE words splat_word(uint32_t x) {
    return x;
}

namespace f32 {
using real = float;
constexpr real REAL_MIN = FLT_MIN;

LANEWISE words bits_of(real x) {
    words bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

LANEWISE real from_bits(words bits) {
    real x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

LANEWISE words lane_indices() {
    return 0;
}

LANEWISE real unless_nan(real x, real otherwise) {
    return isnan(x) ? otherwise : x;
}

LANEWISE words smaller_words(words a, words b) {
    return a < b ? a : b;
}

LANEWISE words larger_halves(words a, words b) {
    return vendor::larger_halves(a, b);
}

/* That across the `sharers` threads that share a block. All of `lanes` must call it. */
LANEWISE words largest_halves(words x, int sharers, unsigned lanes = vendor::ALL_LANES) {
    UNROLLED
    for (int gap = sharers / 2; gap > 0; gap /= 2)
        x = larger_halves(x, vendor::from_partner_lane(x, gap, lanes));
    return x;
}

constexpr int BLOCK_VECTORS = 1;

LANEWISE uint32_t largest_in_block(words x) {
    return largest_halves(x, BLOCK_ELEMENTS);
}

LANEWISE words load_u8(const char *buffer, int64_t i) {
    return read_at<uint8_t>(buffer, i);
}

LANEWISE void store_u8(char *buffer, int64_t i, words x) {
    write_at(buffer, i, (uint8_t)x);
}

LANEWISE words load_u4(const char *buffer, int64_t i) {
    return load_u8(buffer, i >> 1) >> (i & 1) * 4 & 15U;
}

/* An even element stores the byte that it shares with the next. The whole warp must call this. */
LANEWISE words for_store_u4(words x) {
    return x | vendor::from_partner_lane(x, 1) << 4;
}

LANEWISE void store_u4(char *buffer, int64_t i, words x) {
    if (i % 2 == 0)
        store_u8(buffer, i >> 1, x);
}

LANEWISE words load_u16(const char *buffer, int64_t i) {
    return read_at<uint16_t>(buffer, i);
}

LANEWISE void store_u16(char *buffer, int64_t i, words x) {
    write_at(buffer, i, (uint16_t)x);
}

LANEWISE words load_high_u16(const char *buffer, int64_t i) {
    return load_u16(buffer, i) << 16;
}

LANEWISE void store_high_u16(char *buffer, int64_t i, words x) {
    store_u16(buffer, i, x >> 16);
}

LANEWISE real load_f16(const char *buffer, int64_t i) {
    return vendor::from_f16(read_at<uint16_t>(buffer, i));
}

LANEWISE void store_f16(char *buffer, int64_t i, real x) {
    write_at(buffer, i, vendor::to_f16(x));
}

LANEWISE real rounded_to_f16(real x) {
    return vendor::from_f16(vendor::to_f16(x));
}

#define PRECISION 32
#include "gpu/kernels/lanes.cuh"
#undef PRECISION
} // namespace f32

namespace f64 {
using real = double;
constexpr real REAL_MIN = DBL_MIN;
#define PRECISION 64
#include "gpu/kernels/lanes.cuh"
#undef PRECISION
} // namespace f64

/* A gradient's dtype as a type, so that a loop over it has no branch between its loads. */
template <int DTYPE>
struct gradient : std::conditional_t<DTYPE == OPTIM_F64, f64::precision, f32::precision> {
    static constexpr int dtype = DTYPE;
    static constexpr int BYTES = DTYPE == OPTIM_F64 ? 8 : DTYPE == OPTIM_F32 ? 4 : 2;
};

template <class Action> LANEWISE auto with_gradient(int dtype, Action action) {
    if (dtype == OPTIM_F32)
        return action(gradient<OPTIM_F32>{});
    if (dtype == OPTIM_BF16)
        return action(gradient<OPTIM_BF16>{});
    if (dtype == OPTIM_F16)
        return action(gradient<OPTIM_F16>{});
    return action(gradient<OPTIM_F64>{});
}

} // namespace gpu

#endif
