/* Two ways for a block to take consecutive elements through the rule with wide accesses. */
#ifndef GPU_SWEEP_CUH
#define GPU_SWEEP_CUH

#include "gpu/kernels.cuh"
#include "gpu/precisions.cuh"

namespace gpu {

constexpr int WORD_BYTES = sizeof(vendor::word);

LANEWISE int misalignment(const char *address) {
    return (int)(reinterpret_cast<uintptr_t>(address) % WORD_BYTES);
}

/* The bytes before the first aligned word. */
LANEWISE int head_of(const char *start, int bytes) {
    const int gap = (WORD_BYTES - misalignment(start)) % WORD_BYTES;
    return bytes < gap ? bytes : gap;
}

LANEWISE bool all_aligned(const struct buffers &at, struct layout layout) {
    bool aligned = true;
    UNROLLED
    for (int b = 0; b < MOMENT1_BASES; b++)
        aligned = aligned && (!uses(layout, b) || misalignment(at.of[b]) == 0);
    return aligned;
}

/* The elements that a thread holds at once: a word of f32. Holding a word of a narrower buffer
 * would mean several of each f32 one, and a warp would then ask for each sector of those
 * repeatedly. */
constexpr int PACK = WORD_BYTES / sizeof(float);

LANEWISE vendor::word load_pack(const char *address, int64_t bytes) {
    if (bytes == WORD_BYTES)
        return vendor::load_word(address);
    if (bytes == 1)
        return {vendor::load_word<uint8_t>(address), 0, 0, 0};
    if (bytes == sizeof(uint32_t))
        return {vendor::load_word<uint32_t>(address), 0, 0, 0};
    const vendor::half_word half = vendor::load_word<vendor::half_word>(address);
    return {half.x, half.y, 0, 0};
}

LANEWISE void store_pack(char *address, int64_t bytes, vendor::word pack) {
    if (bytes == WORD_BYTES)
        vendor::store_word(address, pack);
    else if (bytes == 1)
        vendor::store_word(address, (uint8_t)pack.x);
    else if (bytes == sizeof(uint32_t))
        vendor::store_word(address, pack.x);
    else
        vendor::store_word(address, vendor::half_word{pack.x, pack.y});
}

LANEWISE void update_pack(const struct buffers *held, struct layout layout, const f32::rule *rule) {
    f32::levels levels[PACK];
    words highest = 0;
    UNROLLED
    for (int i = 0; i < PACK; i++) {
        levels[i] = f32::update_lanes(held, i, layout, rule);
        highest = f32::larger_halves(highest, levels[i].both);
    }
    if (!has_blocks(layout))
        return;
    highest = f32::largest_halves(highest, BLOCK_ELEMENTS / PACK);
    UNROLLED
    for (int i = 0; i < PACK; i++)
        f32::store_codes(held, i, layout, levels[i], f32::bases_for(highest));
}

/* The fast way, for aligned buffers and a constant layout that is not f64. Returns how many
 * elements it did, which is all but a part of a pack or of a block. */
LANEWISE int sweep_in_registers(const struct buffers &at, int count, struct layout layout,
                                const struct coefficients *coefficients) {
    const f32::rule rule = f32::rule_from(coefficients);
    const int whole = count - count % (has_blocks(layout) ? BLOCK_ELEMENTS : PACK);
    ROLLED
    for (int first = (int)threadIdx.x * PACK; first < whole; first += BLOCK_THREADS * PACK) {
        const struct buffers source = advanced(at, layout, first);
        vendor::word packs[BUFFER_KINDS];
        struct buffers held = source;
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++) {
            held.of[b] = reinterpret_cast<char *>(&packs[b]);
            if (uses(layout, b))
                packs[b] = load_pack(source.of[b], bytes_of_elements(layout, b, PACK));
        }
        update_pack(&held, layout, &rule);
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++)
            if (is_written(layout, b, rule.zeroes_grad) &&
                (!holds_bases(b) || first % BLOCK_ELEMENTS == 0))
                store_pack(source.of[b], bytes_of_elements(layout, b, PACK), packs[b]);
    }
    return whole;
}

/* Shared memory for one tile of each buffer, with where each came from. A tile
 * keeps its offset within a word. The addresses are here because registers are short. */
struct tiles {
    static constexpr int BYTES = BLOCK_THREADS * WORD_BYTES;
    vendor::word words[BUFFER_KINDS][BLOCK_THREADS + 1];
    struct buffers source;
    int bytes[BUFFER_KINDS];
};

LANEWISE char *staged(tiles *tile, int buffer) {
    return reinterpret_cast<char *>(tile->words[buffer]) + misalignment(tile->source.of[buffer]);
}

/* What one thread moves of a tile, as offsets into it or -1: a whole word, and a byte of the head
 * or tail that no aligned word covers. */
struct share {
    int word, byte;
};

LANEWISE share share_of(const tiles *tile, int buffer) {
    const int thread = (int)threadIdx.x;
    const int bytes = tile->bytes[buffer];
    const int head = head_of(tile->source.of[buffer], bytes);
    const int word_count = (bytes - head) / WORD_BYTES;
    const int byte = thread < head ? thread : thread + word_count * WORD_BYTES;
    return {thread < word_count ? head + thread * WORD_BYTES : -1, byte < bytes ? byte : -1};
}

/* Every load is under way before the first is needed. */
LANEWISE void stage_in(tiles *tile) {
    vendor::word loaded[BUFFER_KINDS] = {};
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        const share mine = share_of(tile, b);
        if (mine.word >= 0)
            loaded[b] = vendor::load_word(tile->source.of[b] + mine.word);
    }
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        const share mine = share_of(tile, b);
        if (mine.word >= 0)
            *reinterpret_cast<vendor::word *>(staged(tile, b) + mine.word) = loaded[b];
        if (mine.byte >= 0)
            staged(tile, b)[mine.byte] = tile->source.of[b][mine.byte];
    }
}

LANEWISE void stage_out(tiles *tile, struct layout layout, bool zeroes_grad) {
    ROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        if (!is_written(layout, b, zeroes_grad))
            continue;
        const share mine = share_of(tile, b);
        if (mine.word >= 0)
            vendor::store_word(tile->source.of[b] + mine.word,
                               *reinterpret_cast<vendor::word *>(staged(tile, b) + mine.word));
        if (mine.byte >= 0)
            tile->source.of[b][mine.byte] = staged(tile, b)[mine.byte];
    }
}

template <class Precision>
LANEWISE void update_tile(tiles *tile, int count, struct layout layout,
                          const struct coefficients *coefficients) {
    const auto constants = Precision::prepare(coefficients);
    struct buffers held;
    held.noise_position = tile->source.noise_position;
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        held.of[b] = staged(tile, b);
    ROLLED
    for (int i = (int)threadIdx.x; i - i % BLOCK_ELEMENTS < count; i += BLOCK_THREADS)
        Precision::update(&held, i, i < count, layout, &constants);
}

/* The general way, for elements [first, end) in any layout, with each buffer at an offset of its
 * own. The whole block must call it. */
LANEWISE void sweep_through_tiles(const struct buffers &at, int first, int end,
                                  const struct layout &layout,
                                  const struct coefficients *coefficients, tiles *tile) {
    const bool is_f64 = layout.weights == OPTIM_F64;
    const int tile_elements = tiles::BYTES / (is_f64 ? (int)sizeof(double) : (int)sizeof(float));
    for (; first < end; first += tile_elements) {
        const int count = end - first < tile_elements ? end - first : tile_elements;
        if (const int b = (int)threadIdx.x; b < BUFFER_KINDS) {
            tile->source.of[b] = at.of[b] + offset_of_element(layout, b, first);
            tile->bytes[b] = (int)bytes_of_elements(layout, b, count);
        } else if (b == BUFFER_KINDS) {
            tile->source.noise_position = at.noise_position + (uint64_t)first;
        }
        __syncthreads();
        stage_in(tile);
        __syncthreads();
        if (is_f64)
            update_tile<f64::precision>(tile, count, layout, coefficients);
        else
            update_tile<f32::precision>(tile, count, layout, coefficients);
        __syncthreads();
        stage_out(tile, layout, coefficients->zeroes_grad);
        __syncthreads();
    }
}

/* For a skipped step. */
LANEWISE void sweep_zeros(char *start, int bytes) {
    const int head = head_of(start, bytes);
    const int body = (bytes - head) / WORD_BYTES * WORD_BYTES;
    const int thread = (int)threadIdx.x;
    for (int done = thread * WORD_BYTES; done < body; done += BLOCK_THREADS * WORD_BYTES)
        vendor::store_word(start + head + done, vendor::word{});
    if (thread + body < bytes)
        start[thread < head ? thread : thread + body] = 0;
}

} // namespace gpu

#endif
