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
    for (int b = 0; b < BUFFER_KINDS; b++)
        aligned = aligned && (!element_bytes(layout, b) || misalignment(at.of[b]) == 0);
    return aligned;
}

/* The elements that a thread holds at once: a word of f32. Holding a word of a 16-bit buffer would
 * mean two of each f32 one, and a warp would then ask for each sector of those twice. */
constexpr int PACK = WORD_BYTES / sizeof(float);

LANEWISE vendor::word load_pack(const char *address, int element_bytes) {
    if (element_bytes == sizeof(float))
        return vendor::load_word(address);
    const vendor::half_word half = vendor::load_word<vendor::half_word>(address);
    return {half.x, half.y, 0, 0};
}

LANEWISE void store_pack(char *address, int element_bytes, vendor::word pack) {
    if (element_bytes == sizeof(float))
        vendor::store_word(address, pack);
    else
        vendor::store_word(address, vendor::half_word{pack.x, pack.y});
}

/* The fast way, for aligned buffers and a constant layout that is not f64. Returns how many
 * elements it did, which is all but a part of a pack. */
LANEWISE int sweep_in_registers(const struct buffers &at, int count, struct layout layout,
                                const struct coefficients *coefficients) {
    const auto constants = f32::precision::prepare(coefficients);
    const int whole = count - count % PACK;
    for (int first = (int)threadIdx.x * PACK; first < whole; first += BLOCK_THREADS * PACK) {
        const struct buffers source = advanced(at, layout, first);
        vendor::word packs[BUFFER_KINDS];
        struct buffers held;
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++) {
            held.of[b] = reinterpret_cast<char *>(&packs[b]);
            if (element_bytes(layout, b))
                packs[b] = load_pack(source.of[b], element_bytes(layout, b));
        }
        UNROLLED
        for (int i = 0; i < PACK; i++)
            f32::precision::update(&held, i, layout, &constants);
        UNROLLED
        for (int b = 0; b < BUFFER_KINDS; b++)
            if (is_written(layout, b, constants.zeroes_grad))
                store_pack(source.of[b], element_bytes(layout, b), packs[b]);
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
