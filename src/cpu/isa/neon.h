/* NEON on AArch64. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "cpu/isa/lanes.h"

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)vsqrtq_f64((float64x2_t)x) : (reals)vsqrtq_f32((float32x4_t)x);
}

LANEWISE reals larger_or_second(reals a, reals b) {
    return choose(a > b, a, b);
}

LANEWISE reals smaller_or_second(reals a, reals b) {
    return choose(a < b, a, b);
}

#if PRECISION == 32

LANEWISE words load_u16(const char *buffer, int64_t i) {
    return vmovl_u16(vld1_u16((const uint16_t *)buffer + i));
}

LANEWISE void store_u16(char *buffer, int64_t i, words x) {
    vst1_u16((uint16_t *)buffer + i, vmovn_u32(x));
}

LANEWISE words load_high_u16(const char *buffer, int64_t i) {
    return load_u16(buffer, i) << 16;
}

LANEWISE void store_high_u16(char *buffer, int64_t i, words x) {
    store_u16(buffer, i, x >> 16);
}

LANEWISE reals load_f16(const char *buffer, int64_t i) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const uint16_t *)buffer + i)));
}

LANEWISE void store_f16(char *buffer, int64_t i, reals x) {
    vst1_u16((uint16_t *)buffer + i, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

LANEWISE reals rounded_to_f16(reals x) {
    return vcvt_f32_f16(vcvt_f16_f32(x));
}

LANEWISE words load_u8(const char *buffer, int64_t i) {
    uint32_t four;
    memcpy(&four, buffer + i, sizeof four);
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}

LANEWISE void store_u8(char *buffer, int64_t i, words x) {
    const uint16x4_t pairs = vmovn_u32(x);
    const uint32_t four =
        vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(pairs, pairs))), 0);
    memcpy(buffer + i, &four, sizeof four);
}

LANEWISE reals unless_nan(reals x, reals otherwise) {
    return choose(is_nan(x), otherwise, x);
}

LANEWISE words smaller_words(words a, words b) {
    return vminq_u32(a, b);
}

LANEWISE words larger_halves(words a, words b) {
    return (words)vmaxq_u16((uint16x8_t)a, (uint16x8_t)b);
}

LANEWISE words largest_halves_of_four(const words x[4]) {
    const words ab = larger_halves(vuzp1q_u32(x[0], x[1]), vuzp2q_u32(x[0], x[1]));
    const words cd = larger_halves(vuzp1q_u32(x[2], x[3]), vuzp2q_u32(x[2], x[3]));
    return larger_halves(vuzp1q_u32(ab, cd), vuzp2q_u32(ab, cd));
}

#endif
