/* The kernel that measures dense gradients, in the order of fused/norm.h. A warp takes one chunk,
 * and a thread holds eight lanes: those of the words that it loads from each row of NORM_LANES. */
#include <string.h>

#include "gpu/kernels/norm.cuh"
#include "gpu/kernels/pack.cuh"

namespace gpu {

using vendor::WARP_LANES;

constexpr int THREAD_LANES = NORM_LANES / WARP_LANES;
constexpr int CHUNKS_IN_CTA = CTA_THREADS / WARP_LANES;

/* The loads that a thread has under way at once. */
constexpr int WORDS_AT_ONCE = 8, CODED_ROWS = 8;

struct coded_chunk {
    const char *codes;
    const uint8_t *bases;
};

struct measure_arguments {
    step_arguments step;
    bool add;
};

/* The slice that a chunk belongs to. Each of the warp's threads tries one place. */
LANEWISE int32_t slice_of_chunk(const step_arguments &step, int32_t chunk) {
    int32_t low = 0;
    for (int32_t count = step.slice_count; count > 1;) {
        const int32_t stride = (count - 1) / WARP_LANES + 1;
        const int32_t mine = (int32_t)(threadIdx.x % WARP_LANES) * stride;
        const unsigned no_later =
            vendor::lanes_where(mine < count && step.list.slices[low + mine].first_chunk <= chunk);
        const int32_t skipped = (vendor::count_lanes(no_later) - 1) * stride;
        low += skipped;
        count = (int32_t)lesser(count - skipped, stride);
    }
    return low;
}

/* One thread's lanes of one chunk. */
template <class Gradient, bool IN_FLOATS> class thread_lanes {
    using real = typename Gradient::scalar;
    static constexpr int WORD_ELEMENTS = vendor::WORD_BYTES / Gradient::BYTES;
    static constexpr int BATCH_ELEMENTS = WORDS_AT_ONCE * WARP_LANES * WORD_ELEMENTS;
    static constexpr int NARROW_ROWS = 2 * sizeof(double) / sizeof(real);

  public:
    __device__ explicit thread_lanes(double by) : scale((real)by) {}

    /* The whole warp must call it, and all get the same result. */
    __device__ __forceinline__ chunk_totals sum(const char *grad, int count) {
        const bool has_words = is_aligned(grad, vendor::WORD_BYTES);
        const int first = (int)(threadIdx.x % WARP_LANES) * WORD_ELEMENTS;
        int done = 0;
        ROLLED
        for (; has_words && count - done >= BATCH_ELEMENTS; done += BATCH_ELEMENTS)
            take_aligned_batch(grad + (first + done) * Gradient::BYTES);
        ROLLED
        for (; done < count; done += NARROW_ROWS * NORM_LANES)
            take_narrow_rows(grad + (first + done) * Gradient::BYTES, count - first - done);
        return fold();
    }

    /* The same for codes, as the gradient in bf16 that they stand for. */
    __device__ __forceinline__ chunk_totals sum(coded_chunk chunk, int count) {
        const int first = (int)(threadIdx.x % WARP_LANES) * WORD_ELEMENTS;
        ROLLED
        for (int done = 0; done < count; done += CODED_ROWS * NORM_LANES)
            take_coded_rows(chunk, first + done, count);
        return fold();
    }

  private:
    /* How far the thread's element k is from its first. */
    LANEWISE int place_of(int k) {
        return k / WORD_ELEMENTS * WARP_LANES * WORD_ELEMENTS + k % WORD_ELEMENTS;
    }

    template <class Loaded> __device__ __forceinline__ void take(const Loaded &loaded) {
        vendor::issue_loads_first();
        const char *elements = reinterpret_cast<const char *>(&loaded);
        UNROLLED
        for (int k = 0; k < (int)sizeof loaded / Gradient::BYTES; k++) {
            const int lane = k % THREAD_LANES;
            if constexpr (IN_FLOATS)
                f32::finite::add_square_to_floats(
                    f32::finite::load_pair_as(Gradient::dtype, elements, k - k % 2).of[k % 2],
                    &sums[lane], &errors[lane], &largest);
            else
                Gradient::measure(Gradient::grad(Gradient::dtype, elements, k), scale,
                                  &squares[lane], &largest);
        }
    }

    __device__ __forceinline__ void take_aligned_batch(const char *first) {
        vendor::word loaded[WORDS_AT_ONCE];
        UNROLLED
        for (int w = 0; w < WORDS_AT_ONCE; w++)
            loaded[w] = vendor::load_word(first + place_of(w * WORD_ELEMENTS) * Gradient::BYTES);
        take(loaded);
    }

    /* At any offset. Zeros stand in for what is past `count`, and change no sum. */
    __device__ __forceinline__ void take_narrow_rows(const char *first, int count) {
        using bits = std::conditional_t<Gradient::BYTES == 2, uint16_t, real>;
        alignas(vendor::WORD_BYTES) bits loaded[NARROW_ROWS * THREAD_LANES];
        UNROLLED
        for (int k = 0; k < NARROW_ROWS * THREAD_LANES; k++)
            loaded[k] = place_of(k) < count ? read_at<bits>(first, place_of(k)) : 0;
        take(loaded);
    }

    __device__ __forceinline__ void take_coded_rows(coded_chunk chunk, int first, int count) {
        vendor::word codes[CODED_ROWS];
        words bases[CODED_ROWS];
        UNROLLED
        for (int row = 0, i = first; row < CODED_ROWS; row++, i += NORM_LANES) {
            codes[row] =
                f32::finite::load_padded<uint8_t, WORD_ELEMENTS>(chunk.codes + i, count - i);
            bases[row] = i < count ? chunk.bases[i / BLOCK_ELEMENTS] : 0;
        }
        UNROLLED
        for (int row = 0; row < CODED_ROWS; row++) {
            const auto pair_at = [&](int i) {
                return f32::finite::decoded_8bit(reinterpret_cast<const char *>(&codes[row]), i,
                                                 MOMENT1, bases[row]);
            };
            take(vendor::word{pair_at(0), pair_at(2), pair_at(4), pair_at(6)});
        }
    }

    __device__ __forceinline__ void fold_own(int from, int down_to) {
        UNROLLED
        for (int half = from / 2; half >= down_to; half /= 2) {
            UNROLLED
            for (int k = 0; k < THREAD_LANES / 2; k++)
                if (k < half)
                    squares[k] += squares[k + half];
        }
    }

    /* From its highest bits down, a lane's number is its word, its thread and its place in the
     * word. Folding in halves takes them in that order. */
    __device__ __forceinline__ chunk_totals fold() {
        UNROLLED
        for (int k = 0; IN_FLOATS && k < THREAD_LANES; k++)
            squares[k] = (double)sums[k] + (double)errors[k];
        fold_own(THREAD_LANES, WORD_ELEMENTS);
        ROLLED
        for (int gap = WARP_LANES / 2; gap > 0; gap /= 2) {
            UNROLLED
            for (int k = 0; k < WORD_ELEMENTS; k++)
                squares[k] += vendor::from_partner_lane(squares[k], gap);
            const real partners = vendor::from_partner_lane(largest, gap);
            largest = partners > largest ? partners : largest;
        }
        fold_own(WORD_ELEMENTS, 1);
        return {squares[0], (double)largest};
    }

    real scale;
    real largest = 0;
    double squares[THREAD_LANES] = {};
    float sums[THREAD_LANES] = {}, errors[THREAD_LANES] = {};
};

template <class Gradient, class Chunk>
LANEWISE chunk_totals sum_chunk(Chunk grad, int count, double scale) {
    if constexpr (Gradient::BYTES == 2) {
        const chunk_totals totals = thread_lanes<Gradient, true>(scale).sum(grad, count);
        if (squares_suit_floats(totals.largest))
            return totals;
    }
    return thread_lanes<Gradient, false>(scale).sum(grad, count);
}

LANEWISE void measure_dense(const step_arguments &step, int32_t chunk) {
    const int32_t index = slice_of_chunk(step, chunk);
    const struct slice *slice = &step.list.slices[index];
    const int64_t first = (int64_t)(chunk - slice->first_chunk) * CHUNK_ELEMENTS;
    const int count = (int)lesser(slice->count - first, CHUNK_ELEMENTS);
    const int dtype = slice->grad_dtype;
    const char *start = static_cast<const char *>(step.list.grads[index]);
    const char *grad = start + first * grad_bytes(dtype);
    const struct chunk_sum sum = measure_chunk(step, dtype == OPTIM_F64, [=](double scale) {
        if (dtype == CODED_GRAD) {
            const auto *bases = reinterpret_cast<const uint8_t *>(start + slice->count);
            return sum_chunk<gradient<OPTIM_BF16>>(
                coded_chunk{grad, bases + first / BLOCK_ELEMENTS}, count, scale);
        }
        return with_gradient(
            dtype, [=](auto kind) { return sum_chunk<decltype(kind)>(grad, count, scale); });
    });
    if (threadIdx.x % WARP_LANES == 0)
        step.chunk_sums[chunk] = sum;
}

/* True in the one CTA that gets here after all others, whose sums it can then see. */
LANEWISE bool arrives_last(unsigned *arrivals) {
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        last = atomicInc(arrivals, gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    return last;
}

static __global__ void __launch_bounds__(CTA_THREADS, 2)
    measure_kernel(const __grid_constant__ measure_arguments arguments) {
    const step_arguments &step = arguments.step;
    const int64_t chunk = first_of_thread() / WARP_LANES;
    if (chunk < step.chunk_count)
        measure_dense(step, (int32_t)chunk);
    if (!arrives_last(&step.control->arrivals))
        return;
    /* All other CTAs are idle now, so this one has many loads under way. */
    add_up<16>(step, step.chunk_sums, step.measured_chunk_count, arguments.add, step.measurement);
    if (threadIdx.x == 0 && step.has_rows)
        step.measurement->bad_indices += step.control->bad_indices;
}

optim_status load_measure_kernel() {
    return vendor::load(measure_kernel);
}

/* An empty list still needs a CTA, to add up. */
optim_status launch_measure(const step_arguments &step, bool add, void *stream) {
    return vendor::launch(measure_kernel, (step.chunk_count - 1) / CHUNKS_IN_CTA + 1, CTA_THREADS,
                          measure_arguments{step, add}, stream);
}

} // namespace gpu
