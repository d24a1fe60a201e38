/* A pack: the consecutive elements that one thread holds in registers, in a constant layout. */
#ifndef GPU_KERNELS_PACK_CUH
#define GPU_KERNELS_PACK_CUH

#include "gpu/kernels/blocks.cuh"

namespace gpu::f32::finite {

struct pack {
    vendor::word of[BUFFER_KINDS];
};

constexpr int WORD_FLOATS = vendor::WORD_BYTES / sizeof(float);
constexpr int MOST_FLOAT_WORDS = MOST_PACK_ELEMENTS / WORD_FLOATS;

/* A float for each of a pack's elements. */
struct floats {
    vendor::word of[MOST_FLOAT_WORDS];
};

SHARED int words_of_floats(struct layout layout) {
    return pack_elements(layout) / WORD_FLOATS;
}

LANEWISE vendor::word load_part(const char *address, int bytes) {
    if (bytes == vendor::WORD_BYTES)
        return vendor::load_word(address);
    if (bytes == 1)
        return {vendor::load_word<uint8_t>(address), 0, 0, 0};
    if (bytes == sizeof(uint16_t))
        return {vendor::load_word<uint16_t>(address), 0, 0, 0};
    if (bytes == sizeof(uint32_t))
        return {vendor::load_word<uint32_t>(address), 0, 0, 0};
    const vendor::half_word half = vendor::load_word<vendor::half_word>(address);
    return {half.x, half.y, 0, 0};
}

LANEWISE void store_part(char *address, int bytes, vendor::word part) {
    if (bytes == vendor::WORD_BYTES)
        vendor::store_word(address, part);
    else if (bytes == 1)
        vendor::store_word(address, (uint8_t)part.x);
    else if (bytes == sizeof(uint16_t))
        vendor::store_word(address, (uint16_t)part.x);
    else if (bytes == sizeof(uint32_t))
        vendor::store_word(address, part.x);
    else
        vendor::store_word(address, vendor::half_word{part.x, part.y});
}

/* A part of COUNT units at any offset, of which at most `left` exist. Zeros stand in for the
 * others. */

template <class Unit, int COUNT> LANEWISE vendor::word load_padded(const char *address, int left) {
    if (left >= COUNT && is_aligned(address, COUNT * sizeof(Unit)))
        return load_part(address, COUNT * sizeof(Unit));
    words part[WORD_FLOATS] = {};
    UNROLLED
    for (int k = 0; k < COUNT; k++)
        if (k < left)
            part[k * sizeof(Unit) / 4] |= words{read_at<Unit>(address, k)}
                                          << k * sizeof(Unit) % 4 * 8;
    return {part[0], part[1], part[2], part[3]};
}

template <class Unit, int COUNT>
LANEWISE void store_padded(char *address, int left, vendor::word part) {
    if (left >= COUNT && is_aligned(address, COUNT * sizeof(Unit))) {
        store_part(address, COUNT * sizeof(Unit), part);
        return;
    }
    UNROLLED
    for (int k = 0; k < COUNT; k++)
        if (k < left)
            write_at(address, k, read_at<Unit>(reinterpret_cast<const char *>(&part), k));
}

LANEWISE void load_pack(const struct buffers &at, struct layout layout, pack *held) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(layout, b))
            held->of[b] = load_part(at.of[b], part_bytes(layout, b));
}

LANEWISE void store_pack(const struct buffers &at, struct layout layout, const pack &held,
                         bool starts_block, bool zeroes_grad) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_written(layout, b, zeroes_grad) && (starts_block || !holds_bases(b)))
            store_part(at.of[b], part_bytes(layout, b), b == GRAD ? vendor::word{} : held.of[b]);
}

/* Updates elements i and i + 1, and returns the sum that add_to_finite_check keeps. */
LANEWISE float update_pair(const struct buffers *held, int i, struct layout layout,
                           const struct rule *rule, float sum, pending_pair *pending) {
    const pair g = load_pair_as(layout.grad, held->of[GRAD], i);
    pair p = load_weight_pair(held, i, layout);
    const loaded_pair maxima = load_coded_pair(held, MOMENT2_MAX, i, layout, 0),
                      squares = load_coded_pair(held, MOMENT2, i, layout, maxima.halves);
    pair m = load_coded_pair(held, MOMENT1, i, layout, squares.halves).values, v = squares.values,
         vmax = maxima.values;
    struct noise noise[2];
    UNROLLED
    for (int k = 0; k < 2; k++) {
        const struct values x =
            adam({p.of[k], g.of[k], m.of[k], v.of[k], vmax.of[k], 0}, rule, layout, ALL_STAGES);
        sum = add_to_finite_check(sum, x, layout);
        p.of[k] = x.p, m.of[k] = x.m, v.of[k] = x.v, vmax.of[k] = x.vmax;
        noise[k] = noise_at(held, i + k, rule);
    }
    store_weight_pair(held, i, layout, p, noise);
    *pending = pending_of(m, v, maxima.halves, noise, layout);
    store_moment_pair(held, MOMENT1, i, layout, m, noise);
    store_moment_pair(held, MOMENT2, i, layout, v, noise);
    store_moment_pair(held, MOMENT2_MAX, i, layout, vmax, noise);
    return sum;
}

LANEWISE struct buffers in_registers(pack *held) {
    struct buffers registers = {};
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        registers.of[b] = reinterpret_cast<char *>(&held->of[b]);
    return registers;
}

LANEWISE void move_emas(pack *held, struct layout layout, floats *averages, float share) {
    struct buffers registers = in_registers(held);
    registers.of[EMA] = reinterpret_cast<char *>(averages);
    UNROLLED
    for (int i = 0; i < MOST_PACK_ELEMENTS; i++)
        if (i < pack_elements(layout))
            f32::update_ema_lanes(&registers, i, layout, share);
}

/* Returns false if the pack has to be done again in the full arithmetic. If the layout has blocks,
 * all of the warp's `lanes` must call it. */
LANEWISE bool update_pack(pack *held, void *grads, uint64_t noise_position, struct layout layout,
                          const struct rule *rule, unsigned lanes) {
    struct buffers registers = in_registers(held);
    registers.of[GRAD] = static_cast<char *>(grads);
    registers.noise_position = noise_position;
    pending_pair pending[MOST_PAIRS] = {};
    float sum = 0;
    UNROLLED
    for (int i = 0; i < pack_elements(layout); i += 2)
        sum = update_pair(&registers, i, layout, rule, sum, &pending[i / 2]);
    const bool is_finite = fabsf(sum) <= FLT_MAX;
    return has_blocks(layout) ? store_blocks(&registers, layout, pending, is_finite, lanes)
                              : is_finite;
}

} // namespace gpu::f32::finite

#endif
