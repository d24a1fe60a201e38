/* IEEE binary16 in plain C, for CPUs without an instruction for it. Every value on the way is a
 * normal float, so flushing does not matter. */
#ifndef CPU_ISA_HALF_H
#define CPU_ISA_HALF_H

/* After cpu/isa/lanes.h, for f32. */

/* Moves an exponent from the bias of binary16 to that of binary32. */
#define REBIAS ((127U - 15U) << 23)

LANEWISE reals widened_half(words half) {
    const words rest = (half & 0x7fffU) << 13;
    const reals normal = from_bits(rest + REBIAS);
    const reals subnormal = from_bits(rest + REBIAS + (1U << 23)) - 0x1p-14F;
    const reals special = from_bits(rest | 0x7f800000U);
    const words exponent = half & 0x7c00U;
    const reals size =
        choose(exponent == 0, subnormal, choose(exponent == 0x7c00U, special, normal));
    return from_bits(bits_of(size) | (half & 0x8000U) << 16);
}

/* To nearest, ties to even. */
LANEWISE words narrowed_half(reals x) {
    const reals size = magnitude(x);
    const words bits = bits_of(size);
    const words normal = (bits - REBIAS + 0xfffU + (bits >> 13 & 1U)) >> 13;
    /* The last place of 0.5 is the smallest half, so the addition does the rounding. */
    const words subnormal = bits_of(size + 0.5F) & 0x7ffU;
    const words infinity = bits_of(splat(0)) + 0x7c00U;
    reals half = choose(size < 0x1p-14F, from_bits(subnormal), from_bits(normal));
    half = choose(size >= 0x1p16F, from_bits(infinity), half);
    half = choose(is_nan(x), from_bits(infinity + 0x200U), half);
    return bits_of(half) | (bits_of(x) >> 16 & 0x8000U);
}

#endif
