/* Averaging the ranks' gradients, in the order and with the roundings of the CPU. */
#ifndef GPU_AVERAGE_CUH
#define GPU_AVERAGE_CUH

#include "gpu/kernels.cuh"
#include "gpu/precisions.cuh"

namespace gpu {

/* Each thread has a word's worth of averages, and so that many loads under way for each addend. */
SHARED int averages_in_cta(int dtype) {
    return CTA_THREADS * vendor::WORD_BYTES /
           (int)(dtype == OPTIM_F64 ? sizeof(double) : sizeof(float));
}

/* The CTA averages the whole segment, which has at least one element and at most averages_in_cta.
 */
LANEWISE void average_in_cta(const struct segment &part, const struct addends &addends) {
    with_gradient(part.dtype, [&](auto kind) {
        using Gradient = decltype(kind);
        using real = typename Gradient::scalar;
        constexpr int EACH = vendor::WORD_BYTES / sizeof(real);
        const int thread = (int)threadIdx.x, last = (int)part.count - 1;
        real sums[EACH];
        UNROLLED
        for (real &sum : sums)
            sum = -real{};
        ROLLED
        for (int32_t index = 0; index < addends.count; index++) {
            const char *addend = addend_at(&addends, part.own, part.others, index);
            UNROLLED
            for (int k = 0; k < EACH; k++) {
                const int64_t i = lesser(thread + k * CTA_THREADS, last);
                sums[k] = Gradient::sum(sums[k], Gradient::grad(Gradient::dtype, addend, i));
            }
        }
        UNROLLED
        for (int k = 0; k < EACH; k++)
            if (thread + k * CTA_THREADS <= last)
                write_at(part.averages, thread + k * CTA_THREADS,
                         Gradient::mean(sums[k], addends.divisor));
    });
}

} // namespace gpu

#endif
