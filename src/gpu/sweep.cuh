/* Two ways for a block to take consecutive elements through the rule, both by 16-byte accesses. */
#ifndef GPU_SWEEP_CUH
#define GPU_SWEEP_CUH

#include "gpu/kernels.cuh"
#include "gpu/precisions.cuh"

namespace gpu {

constexpr int WORD_BYTES = sizeof(vendor::word);

LANEWISE int misalignment(const char *address) {
    return (int)(reinterpret_cast<uintptr_t>(address) % WORD_BYTES);
}

LANEWISE bool all_aligned(const struct buffers &at, struct layout layout) {
    bool aligned = true;
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        aligned = aligned && (!element_bytes(layout, b) || misalignment(at.of[b]) == 0);
    return aligned;
}

/* The fast way, for aligned buffers and a constant f32 layout: each thread holds PACK elements in
 * registers. Returns how many elements it did, which is all but a part of a pack. */
template <int PACK>
LANEWISE int sweep_in_registers(const struct buffers &at, int count, struct layout layout,
                                const struct coefficients *coefficients) {
    constexpr int MOST_WORDS = PACK * sizeof(float) / WORD_BYTES;
    const auto constants = f32::precision::prepare(coefficients);
    const int whole = count - count % PACK;
    for (int first = (int)threadIdx.x * PACK; first < whole; first += BLOCK_THREADS * PACK) {
        const struct buffers pack = advanced(at, layout, first);
        vendor::word words[BUFFER_KINDS][MOST_WORDS];
        struct buffers held;
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++) {
            held.of[b] = reinterpret_cast<char *>(words[b]);
            UNROLLED
            for (int64_t w = 0; w < MOST_WORDS; w++)
                if (w < PACK * element_bytes(layout, b) / WORD_BYTES)
                    words[b][w] = vendor::load_word(pack.of[b] + w * WORD_BYTES);
        }
        UNROLLED
        for (int i = 0; i < PACK; i++)
            f32::precision::update(&held, i, layout, &constants);
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++) {
            UNROLLED
            for (int64_t w = 0; w < MOST_WORDS; w++)
                if (is_written(layout, b) && w < PACK * element_bytes(layout, b) / WORD_BYTES)
                    vendor::store_word(pack.of[b] + w * WORD_BYTES, words[b][w]);
        }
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
    const int gap = (WORD_BYTES - misalignment(tile->source.of[buffer])) % WORD_BYTES;
    const int head = bytes < gap ? bytes : gap;
    const int words = (bytes - head) / WORD_BYTES;
    const int byte = thread < head ? thread : thread + words * WORD_BYTES;
    return {thread < words ? head + thread * WORD_BYTES : -1, byte < bytes ? byte : -1};
}

LANEWISE void stage_in(tiles *tile) {
    vendor::word words[BUFFER_KINDS] = {};
    /* Every load is under way before the first is needed. */
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        const share mine = share_of(tile, b);
        if (mine.word >= 0)
            words[b] = vendor::load_word(tile->source.of[b] + mine.word);
    }
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        const share mine = share_of(tile, b);
        if (mine.word >= 0)
            *reinterpret_cast<vendor::word *>(staged(tile, b) + mine.word) = words[b];
        if (mine.byte >= 0)
            staged(tile, b)[mine.byte] = tile->source.of[b][mine.byte];
    }
}

LANEWISE void stage_out(tiles *tile, struct layout layout) {
    ROLLED
    for (int b = 0; b < BUFFER_KINDS; b++) {
        if (!is_written(layout, b))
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
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        held.of[b] = staged(tile, b);
    ROLLED
    for (int i = (int)threadIdx.x; i < count; i += BLOCK_THREADS)
        Precision::update(&held, i, layout, &constants);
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
            tile->source.of[b] = at.of[b] + (int64_t)first * element_bytes(layout, b);
            tile->bytes[b] = count * element_bytes(layout, b);
        }
        __syncthreads();
        stage_in(tile);
        __syncthreads();
        if (is_f64)
            update_tile<f64::precision>(tile, count, layout, coefficients);
        else
            update_tile<f32::precision>(tile, count, layout, coefficients);
        __syncthreads();
        stage_out(tile, layout);
        __syncthreads();
    }
}

} // namespace gpu

#endif
