/* What the kernels that measure dense and sparse gradients share. */
#ifndef GPU_KERNELS_NORM_CUH
#define GPU_KERNELS_NORM_CUH

#include "gpu/kernels/kernels.cuh"
#include "gpu/kernels/precisions.cuh"

namespace gpu {

static_assert(CTA_THREADS == NORM_LANES, "a CTA's threads can be the lanes of the norm");

/* Folds the CTA's values in halves, and gives every thread the result. */
template <class Combine> LANEWISE double folded(double value, Combine combine) {
    constexpr int WARPS = CTA_THREADS / vendor::WARP_LANES;
    __shared__ double lanes[CTA_THREADS];
    __shared__ double result;
    lanes[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < vendor::WARP_LANES) {
        double column[WARPS];
        UNROLLED
        for (unsigned warp = 0; warp < WARPS; warp++)
            column[warp] = lanes[warp * vendor::WARP_LANES + threadIdx.x];
        UNROLLED
        for (int half = WARPS / 2; half > 0; half /= 2) {
            UNROLLED
            for (int warp = 0; warp < half; warp++)
                column[warp] = combine(column[warp], column[warp + half]);
        }
        value = column[0];
        for (int half = vendor::WARP_LANES / 2; half > 0; half /= 2)
            value = combine(value, vendor::from_partner_lane(value, half));
        if (threadIdx.x == 0)
            result = value;
    }
    __syncthreads();
    return result;
}

LANEWISE double cta_sum(double value) {
    return folded(value, [](double a, double b) { return a + b; });
}

LANEWISE double cta_largest(double value) {
    return folded(value, [](double a, double b) { return a > b ? a : b; });
}

struct chunk_totals {
    double squares, largest;
};

/* `totals(scale)` sums the chunk, and gives each thread that calls it the same result. */
template <class Totals>
LANEWISE struct chunk_sum measure_chunk(const step_arguments &step, bool is_f64, Totals totals) {
    chunk_totals sum = {};
    double scale = 1;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        sum = totals(scale);
        scale = scale_for(range_for(sum.largest, is_f64));
        if (scale == 1)
            break;
    }
    return chunk_sum_of(sum.squares, sum.largest, unscaling_factor(&step.settings), is_f64);
}

/* The whole CTA must call it. The loads that a thread has under way do not change the order. */
template <int SUMS_AT_ONCE>
LANEWISE void add_up(const step_arguments &step, const struct chunk_sum *sums, int32_t count,
                     bool add, optim_measurement *measurement) {
    static_assert(sizeof(struct chunk_sum) == sizeof(vendor::word), "a sum is one word");
    double totals[SUM_KINDS] = {};
    ROLLED
    for (int64_t first = threadIdx.x; first < count; first += (int64_t)SUMS_AT_ONCE * CTA_THREADS) {
        vendor::word loaded[SUMS_AT_ONCE] = {}; /* as a sum, zeros add nothing */
        UNROLLED
        for (int64_t k = 0; k < SUMS_AT_ONCE; k++)
            if (first + k * CTA_THREADS < count)
                loaded[k] = vendor::load_word(&sums[first + k * CTA_THREADS]);
        vendor::issue_loads_first();
        UNROLLED
        for (const vendor::word &word : loaded) {
            struct chunk_sum sum;
            memcpy(&sum, &word, sizeof sum);
            UNROLLED
            for (int kind = 0; kind < SUM_KINDS; kind++)
                totals[kind] += part_of_total(sum, kind);
        }
    }
    UNROLLED
    for (int kind = 0; kind < SUM_KINDS; kind++)
        totals[kind] = cta_sum(totals[kind]);
    if (threadIdx.x != 0)
        return;
    if (!add)
        *measurement = {};
    add_totals(measurement, totals, unscaling_factor(&step.settings));
}

} // namespace gpu

#endif
