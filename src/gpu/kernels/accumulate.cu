/* The kernel that adds gradients to their sums. A thread takes as many consecutive elements as fill
 * a word of the wider of the two. */
#include "gpu/kernels/batch.cuh"
#include "gpu/kernels/pack.cuh"

namespace gpu {

/* COUNT elements of a dtype, in registers. */
template <int DTYPE, int COUNT> class held_part {
    static constexpr int BYTES = DTYPE == CODED_GRAD ? 1 : gradient<DTYPE>::BYTES;
    static constexpr int UNITS_EACH = BYTES == 8 ? 2 : 1;
    using unit =
        std::conditional_t<BYTES == 1, uint8_t, std::conditional_t<BYTES == 2, uint16_t, uint32_t>>;

  public:
    __device__ __forceinline__ char *bytes() {
        return reinterpret_cast<char *>(&word);
    }

    /* From element `i` of `count` on. */
    __device__ __forceinline__ void load(const char *buffer, int i, int count) {
        word = f32::finite::load_padded<unit, COUNT * UNITS_EACH>(buffer + int64_t{i} * BYTES,
                                                                  (count - i) * UNITS_EACH);
    }

    __device__ __forceinline__ void store(char *buffer, int i, int count) const {
        f32::finite::store_padded<unit, COUNT * UNITS_EACH>(buffer + int64_t{i} * BYTES,
                                                            (count - i) * UNITS_EACH, word);
    }

  private:
    vendor::word word = {};
};

/* The whole warp must call it. */
template <int COUNT>
LANEWISE void add_to_codes(const struct addition &a, int i, const char *grads, int grad_dtype,
                           char *codes) {
    using namespace f32;
    const bool inside = i < a.count;
    uint8_t *stored_base = a.bases + i / BLOCK_ELEMENTS;
    const words old_base = inside && !a.overwrites ? *stored_base : 0;
    struct rounded_grad x[COUNT];
    words highest = 0;
    UNROLLED
    for (int k = 0; k < COUNT; k++) {
        const float grad = load_as(grad_dtype, grads, k);
        x[k] = rounded_grad_of(a.overwrites ? grad
                                            : coded_grad_from(load_u8(codes, k), old_base) + grad,
                               phase_of(spread_of_sum(a.noise_position, i, (words)k)));
        highest = larger_halves(highest, x[k].level);
    }
    vendor::sync_lanes(); /* all have loaded the base that they share */
    const words base =
        base_for_level(largest_halves(highest, BLOCK_ELEMENTS / COUNT), MOMENT1_REACH);
    if (inside && i % BLOCK_ELEMENTS == 0)
        *stored_base = (uint8_t)base;
    UNROLLED
    for (int k = 0; k < COUNT; k++)
        store_u8(codes, k, signed_code(x[k].level, base, x[k].bits));
}

template <int SUM_DTYPE, int GRAD_DTYPE> LANEWISE void add_in_cta(const struct addition &a) {
    constexpr int COUNT =
        vendor::WORD_BYTES / (SUM_DTYPE == OPTIM_F32 ? 4 : gradient<GRAD_DTYPE>::BYTES);
    const int count = (int)a.count;
    ROLLED
    for (int i = (int)threadIdx.x * COUNT; i - i % (vendor::WARP_LANES * COUNT) < count;
         i += CTA_THREADS * COUNT) {
        held_part<GRAD_DTYPE, COUNT> grads;
        held_part<SUM_DTYPE, COUNT> sums;
        grads.load(a.grad, i, count);
        if (!a.overwrites)
            sums.load(a.sum, i, count);
        if constexpr (SUM_DTYPE == CODED_GRAD) {
            add_to_codes<COUNT>(a, i, grads.bytes(), GRAD_DTYPE, sums.bytes());
        } else {
            UNROLLED
            for (int k = 0; k < COUNT; k++)
                gradient<SUM_DTYPE>::accumulate(SUM_DTYPE, sums.bytes(), GRAD_DTYPE, grads.bytes(),
                                                k, a.overwrites);
        }
        sums.store(a.sum, i, count);
        if (a.zeroes_grad)
            held_part<GRAD_DTYPE, COUNT>().store(a.grad, i, count);
    }
}

constexpr int CTA_ADDITIONS = 8192;

static __global__ void __launch_bounds__(CTA_THREADS, 4)
    accumulate_kernel(const __grid_constant__ batch<pass_job, nothing> all) {
    int64_t cta = 0;
    const pass_job &job = job_of_cta(all, &cta);
    const int64_t first = cta * CTA_ADDITIONS;
    struct addition a =
        part_of_addition(job.addition, first, lesser(job.addition.count - first, CTA_ADDITIONS));
    if (a.sum_dtype == CODED_GRAD)
        a.noise_position +=
            pass_noise(job.seed, next_step_from(job.step, job.float_step), job.pass);
    with_gradient(a.grad_dtype, [&](auto kind) {
        constexpr int GRAD_DTYPE = decltype(kind)::dtype;
        if constexpr (GRAD_DTYPE == OPTIM_F64)
            add_in_cta<OPTIM_F64, OPTIM_F64>(a);
        else if (a.sum_dtype == OPTIM_F32)
            add_in_cta<OPTIM_F32, GRAD_DTYPE>(a);
        else if (a.sum_dtype == OPTIM_BF16)
            add_in_cta<OPTIM_BF16, GRAD_DTYPE>(a);
        else
            add_in_cta<CODED_GRAD, GRAD_DTYPE>(a);
    });
}

optim_status load_accumulate_kernel() {
    return vendor::load(accumulate_kernel);
}

optim_status launch_passes(const pass_job *jobs, int32_t count, void *stream) {
    const auto ctas_for = [](const pass_job &job) {
        return divide_up(job.addition.count, CTA_ADDITIONS);
    };
    return launch_batches(accumulate_kernel, nothing{}, jobs, count, ctas_for, stream);
}

} // namespace gpu
