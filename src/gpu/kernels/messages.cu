/* The kernels that pack a bucket's tensors into messages, and average the messages that arrive. */
#include "gpu/host/sharding.cuh"
#include "gpu/kernels/batch.cuh"
#include "gpu/kernels/precisions.cuh"

namespace gpu {

constexpr int COPIES_AT_ONCE = 4, COPY_ROUNDS = 2;
constexpr int64_t CTA_COPY_BYTES =
    int64_t{CTA_THREADS} * vendor::WORD_BYTES * COPIES_AT_ONCE * COPY_ROUNDS;

/* Units [first, end) of the copy. */
template <class Unit> LANEWISE void copy_units(const struct copy &job, int64_t first, int64_t end) {
    constexpr int64_t BYTES = sizeof(Unit);
    ROLLED
    for (first += threadIdx.x; first < end; first += int64_t{COPIES_AT_ONCE} * CTA_THREADS) {
        Unit held[COPIES_AT_ONCE] = {};
        UNROLLED
        for (int64_t k = 0; k < COPIES_AT_ONCE; k++)
            if (job.from && first + k * CTA_THREADS < end)
                held[k] = vendor::load_word<Unit>(job.from + (first + k * CTA_THREADS) * BYTES);
        UNROLLED
        for (int64_t k = 0; k < COPIES_AT_ONCE; k++)
            if (first + k * CTA_THREADS < end)
                vendor::store_word(job.to + (first + k * CTA_THREADS) * BYTES, held[k]);
    }
}

static __global__ void __launch_bounds__(CTA_THREADS)
    copy_kernel(const __grid_constant__ batch<struct copy, nothing> all) {
    int64_t cta = 0;
    const struct copy &job = job_of_cta(all, &cta);
    int64_t first = cta * CTA_COPY_BYTES;
    const int64_t end = lesser(first + CTA_COPY_BYTES, (int64_t)job.bytes);
    const uintptr_t both =
        reinterpret_cast<uintptr_t>(job.to) | reinterpret_cast<uintptr_t>(job.from);
    if (both % vendor::WORD_BYTES == 0) {
        copy_units<vendor::word>(job, first / vendor::WORD_BYTES, end / vendor::WORD_BYTES);
        first = end - end % vendor::WORD_BYTES;
    }
    copy_units<uint16_t>(job, first / 2, end / 2);
}

/* Each thread has a word's worth of averages, and so that many loads under way for each addend. */
SHARED int averages_in_cta(int dtype) {
    return CTA_THREADS * vendor::WORD_BYTES /
           (int)(dtype == OPTIM_F64 ? sizeof(double) : sizeof(float));
}

/* In the order and with the roundings of the CPU. The segment has at least one element, and at most
 * averages_in_cta. */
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

static __global__ void __launch_bounds__(CTA_THREADS)
    average_kernel(const __grid_constant__ batch<struct segment, struct addends> all) {
    int64_t cta = 0;
    struct segment part = job_of_cta(all, &cta);
    const int64_t first = cta * averages_in_cta(part.dtype);
    part.averages += cta * CTA_THREADS * vendor::WORD_BYTES;
    part.own += first * dtype_bytes(part.dtype);
    part.others += first * dtype_bytes(part.dtype);
    part.count = lesser(part.count - first, averages_in_cta(part.dtype));
    average_in_cta(part, all.common);
}

optim_status load_message_kernels() {
    TRY(vendor::load(copy_kernel));
    return vendor::load(average_kernel);
}

optim_status queue_copies(const struct device *device, const struct copy *copies, int32_t count) {
    const auto ctas_for = [](const struct copy &job) {
        return divide_up((int64_t)job.bytes, CTA_COPY_BYTES);
    };
    return on_device(device, [&] {
        return launch_batches(copy_kernel, nothing{}, copies, count, ctas_for, device->stream);
    });
}

optim_status queue_averages(const struct device *device, const struct segment *segments,
                            int32_t count, const struct addends *addends) {
    const auto ctas_for = [](const struct segment &part) {
        return divide_up(part.count, averages_in_cta(part.dtype));
    };
    return on_device(device, [&] {
        return launch_batches(average_kernel, *addends, segments, count, ctas_for, device->stream);
    });
}

} // namespace gpu
