/* NEON on AArch64. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "cpu/lanes.h"

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)vsqrtq_f64((float64x2_t)x) : (reals)vsqrtq_f32((float32x4_t)x);
}

#if PRECISION == 32

LANEWISE words load_u16(const char *buffer, int64_t i) {
    return vmovl_u16(vld1_u16((const uint16_t *)buffer + i));
}

LANEWISE void store_u16(char *buffer, int64_t i, words x) {
    vst1_u16((uint16_t *)buffer + i, vmovn_u32(x));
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

#endif
