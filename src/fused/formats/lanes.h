/* Some lanes of the weights or of a moment, between memory and f32, by the rows of the table.
 *
 * Included after fused/rule.h, so it has no guard. The target also defines lane_indices, bits_of,
 * from_bits, unless_nan, smaller_words, larger_halves, largest_in_block, BLOCK_VECTORS,
 * rounded_to_f16, for_store_u4, and a load and a store for each of u4, u8, u16, high_u16 and f16.
 * `i` is an element's index. */
#include "fused/formats/rounding.h"

#include "fused/formats/dtypes.h"
#include "fused/formats/no_master.h"

#include "fused/formats/8bit.h"
#include "fused/formats/linear.h"

#include "fused/formats/4bit.h"
#include "fused/formats/8bit_amsgrad.h"
#include "fused/formats/bf16.h"
#include "fused/formats/coded_grad.h"
#include "fused/formats/f32_master.h"
#include "fused/formats/full.h"
#include "fused/formats/split_master.h"

/* -- Weights. */

LANEWISE struct weights_at weights_at_element(const struct buffers *at, int64_t i, int dtype) {
    const struct weights_at w = {dtype, at->of[WEIGHTS], at->of[MASTER], i};
    return w;
}

LANEWISE reals load_weights(const struct buffers *at, int64_t i, struct layout layout) {
#define LOAD(id, name, bits, dtype, block, traits, for_f16, load, store)                           \
    if (MASTER_ID(layout.master) == (id))                                                          \
        return load(weights_at_element(at, i, (for_f16) ? layout.weights : (int)OPTIM_BF16));
    EACH_MASTER_FORMAT(LOAD)
#undef LOAD
    return splat(0);
}

LANEWISE void store_weights(const struct buffers *at, int64_t i, struct layout layout, reals x,
                            const struct noise *noise) {
#define STORE(id, name, bits, dtype, block, traits, for_f16, load, store)                          \
    if (MASTER_ID(layout.master) == (id))                                                          \
        store(weights_at_element(at, i, layout.weights), x, noise->weights);
    EACH_MASTER_FORMAT(STORE)
#undef STORE
}

/* -- Moments. They are loaded and stored from the maximum down to m, so that each finds its unit.
 */

LANEWISE words load_code(int bits, const char *buffer, int64_t i) {
    if (bits <= 8)
        return is_half_byte(bits) ? load_u4(buffer, i) : load_u8(buffer, i);
    return bits == 16 ? load_u16(buffer, i) : bits_of(load_reals(buffer, i));
}

LANEWISE void store_code(int bits, char *buffer, int64_t i, words code) {
    if (is_half_byte(bits))
        store_u4(buffer, i, code);
    else if (bits == 8)
        store_u8(buffer, i, code);
    else if (bits == 16)
        store_u16(buffer, i, code);
    else if (bits == 32)
        store_reals(buffer, i, from_bits(code));
}

LANEWISE words load_base(const struct buffers *at, int moment, int64_t i, int format) {
    return splat_word(has_bases(format) ? *base_of(at, moment, i) : 0U);
}

LANEWISE reals value_for(int format, struct coding c) {
#define LOAD(id, name, bits, dtype, block, traits, under_amsgrad, load, ...)                       \
    if (is_one_of(id, formats_for(c.moment)) && format == (id))                                    \
        return load(c);
    EACH_MOMENT_FORMAT(LOAD)
#undef LOAD
    return splat(0);
}

/* Zero if the layout has no such moment. */
LANEWISE reals load_moment(const struct buffers *at, int moment, int64_t i, int format,
                           reals unit) {
    if (format == OPTIM_FORMAT_NONE)
        return splat(0);
    const struct coding c = {moment,
                             splat(0),
                             splat_word(0),
                             load_code(format_bits(format), at->of[moment], i),
                             load_base(at, moment, i, format),
                             unit};
    return value_for(format, c);
}

LANEWISE reals zero_unless_finite(reals x, reals judged) {
    return choose(magnitude(judged) <= splat(FLT_MAX), x, splat(0));
}

/* An Inf or a NaN would hold its block's base out of the others' reach for good, so a moment in
 * blocks starts afresh in its place. v and its maximum take the same noise, so that the maximum is
 * always a value that v has had. */
LANEWISE struct coding coding_of(int moment, int format, reals x, const struct noise *noise,
                                 reals unit) {
    const struct coding c = {moment,
                             is_one_of(format, BLOCK_FORMATS) ? zero_unless_finite(x, x) : x,
                             moment == MOMENT1 ? noise->moment1 : noise->moment2,
                             splat_word(0),
                             splat_word(0),
                             unit};
    return c;
}

/* A lazy tensor's v has no factor to take its decay, and rounding that at every step would let it
 * wander. So while an element's gradient is too small to count, its v falls by whole levels at the
 * steps that fused/factors.h picks. */
LANEWISE reals paced(reals v, reals before, const struct rule *r) {
    const reals gained = sub(v, mul(r->beta2, before));
    return choose(v < mul(r->quiet_share, before),
                  add(flushed(from_bits(bits_of(before) - r->moment2_drop)), gained), v);
}

/* Where v starts afresh, an m that outlived it would drive the weight at full speed for hundreds of
 * steps, and the maximum must not fall. */
LANEWISE struct values moments_to_store(struct values x, struct values before, struct layout layout,
                                        const struct rule *rule) {
    if (has_blocks(layout))
        x.m = zero_unless_finite(x.m, x.v);
    if (layout.amsgrad && is_one_of(layout.moment2, BLOCK_FORMATS))
        x.vmax = choose(magnitude(x.v) <= splat(FLT_MAX), maximum(x.vmax, x.v), before.vmax);
    if (rule->paces_moment2)
        x.v = paced(x.v, before.v, rule);
    return x;
}

LANEWISE words needed_base(int format, struct coding c) {
#define BASE(id, name, bits, dtype, block, traits, under_amsgrad, load, base, store)               \
    if (is_one_of(id, formats_for(c.moment)) && format == (id))                                    \
        return base(c);
    EACH_MOMENT_FORMAT(BASE)
#undef BASE
    return splat_word(0);
}

/* For a block that has its base by now. */
LANEWISE words code_for(int format, struct coding c) {
#define STORE(id, name, bits, dtype, block, traits, under_amsgrad, load, base, store)              \
    if (is_one_of(id, formats_for(c.moment)) && format == (id))                                    \
        return store(c);
    EACH_MOMENT_FORMAT(STORE)
#undef STORE
    return splat_word(0);
}

/* Stores the moments of `vectors` sets of lanes, from element `i` on. If the layout has blocks,
 * those must be BLOCK_VECTORS, which on a GPU is one: there the whole warp must call it, and a
 * thread that has no element is not `inside`. */
LANEWISE void store_moments(const struct buffers *at, int64_t i, bool inside, struct layout layout,
                            const struct values *x, const struct noise *noise, int vectors) {
    struct coding c[BLOCK_VECTORS];
    words base = splat_word(0);
    UNROLLED
    for (int moment = MOMENT2_MAX; moment >= MOMENT1; moment--) {
        const int format = format_of(layout, moment), bits = format_bits(format);
        words needed = splat_word(0);
        UNROLLED
        for (int k = 0; k < vectors; k++) {
            const reals unit = is_coded_with_next(layout, moment)
                                   ? value_for(format_of(layout, moment + 1), c[k])
                                   : splat(0);
            c[k] = coding_of(moment, format, value_of(x[k], moment), &noise[k], unit);
            needed =
                k ? larger_halves(needed, needed_base(format, c[k])) : needed_base(format, c[k]);
        }
        if (chooses_bases(layout, moment)) {
            const uint32_t largest = largest_in_block(inside ? needed : splat_word(0));
            base = splat_word(largest);
            if (inside && (uint64_t)i % BLOCK_ELEMENTS == 0)
                *base_of(at, moment, i) = (uint8_t)largest;
        }
        UNROLLED
        for (int k = 0; k < vectors; k++) {
            c[k].base = has_bases(format) ? base : splat_word(0);
            c[k].code = inside ? code_for(format, c[k]) : splat_word(0);
            const words code = is_half_byte(bits) ? for_store_u4(c[k].code) : c[k].code;
            if (inside)
                store_code(bits, at->of[moment], i + k * BLOCK_ELEMENTS / BLOCK_VECTORS, code);
        }
    }
}
