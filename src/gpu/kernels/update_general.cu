/* The kernel for any layout, with each buffer at any offset. It keeps its accesses wide by taking
 * a CTA's span through shared memory, a tile at a time. */
#include "gpu/kernels/task.cuh"

namespace gpu {

using vendor::WORD_BYTES;

/* Shared memory for one tile of each buffer, with where each came from. A tile
 * keeps its offset within a word. The addresses are here because registers are short. */
struct tiles {
    static constexpr int BYTES = CTA_THREADS * WORD_BYTES;
    vendor::word words[BUFFER_KINDS][CTA_THREADS + 1];
    struct buffers source;
    const uint8_t *grad_bases; /* which are read where they are */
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
    for (int i = (int)threadIdx.x; i - i % vendor::WARP_LANES < count; i += CTA_THREADS)
        Precision::update(&held, tile->grad_bases, i, i < count, layout, &constants);
}

static __global__ void __launch_bounds__(CTA_THREADS, 3)
    update_general_kernel(const __grid_constant__ update_arguments arguments) {
    __shared__ tiles tile;
    const span mine = span_of_cta(arguments);
    const struct layout &layout = mine.of->layout;
    const struct coefficients *coefficients = &mine.of->coefficients;
    if (mine.of->how == method::SKIPPED) {
        zero_grad_of_span(mine, layout);
        return;
    }
    const bool is_f64 = layout.weights == OPTIM_F64;
    const int tile_elements = tiles::BYTES / (is_f64 ? (int)sizeof(double) : (int)sizeof(float));
    for (int done = 0; done < (int)mine.count; done += tile_elements) {
        const int64_t first = mine.first + done;
        const int count = (int)lesser((int)mine.count - done, tile_elements);
        if (const int b = (int)threadIdx.x; b < BUFFER_KINDS) {
            tile.source.of[b] = mine.buffers->of[b] + offset_of_element(layout, b, first);
            tile.bytes[b] = (int)bytes_of_elements(layout, b, count);
        } else if (b == BUFFER_KINDS) {
            tile.source.noise_position = mine.buffers->noise_position + (uint64_t)first;
            tile.grad_bases = grad_bases_of(mine.buffers) + (uint64_t)first / BLOCK_ELEMENTS;
        }
        __syncthreads();
        stage_in(&tile);
        __syncthreads();
        if (is_f64)
            update_tile<f64::precision>(&tile, count, layout, coefficients);
        else
            update_tile<f32::precision>(&tile, count, layout, coefficients);
        __syncthreads();
        stage_out(&tile, layout, coefficients->zeroes_grad);
        __syncthreads();
    }
}

optim_status load_general_update_kernel() {
    return vendor::load(update_general_kernel);
}

optim_status launch_general_update(const update_arguments &arguments, int32_t ctas,
                                   bool starts_early, void *stream) {
    return vendor::launch(update_general_kernel, ctas, CTA_THREADS, arguments, stream,
                          starts_early);
}

} // namespace gpu
