/* A kernel that does many small jobs in one launch. They travel as its arguments, so the list is
 * ordered with the stream and can be captured. */
#ifndef GPU_KERNELS_BATCH_CUH
#define GPU_KERNELS_BATCH_CUH

#include "gpu/kernels/cta_owner.cuh"

namespace gpu {

/* For jobs that have nothing in common. */
struct nothing {};

template <class Job, class Common> struct batch {
    static constexpr int CAPACITY =
        (vendor::MOST_ARGUMENT_BYTES - sizeof(Common) - 2 * sizeof(int64_t)) /
        (sizeof(Job) + sizeof(int32_t));
    Common common;
    Job jobs[CAPACITY];
    int32_t first_ctas[CAPACITY];
    int32_t count;
};

/* This CTA's job, and its own number among that job's CTAs. */
template <class Job, class Common>
LANEWISE const Job &job_of_cta(const batch<Job, Common> &all, int64_t *number) {
    const int32_t own = owner_of_cta((int32_t)blockIdx.x, all.count,
                                     [&](int32_t job) { return all.first_ctas[job]; });
    *number = (int32_t)blockIdx.x - all.first_ctas[own];
    return all.jobs[own];
}

/* `ctas_for(job)` may be 0. */
template <class Job, class Common, class Ctas>
static optim_status launch_batches(void (*kernel)(batch<Job, Common>), const Common &common,
                                   const Job *jobs, int32_t count, Ctas ctas_for, void *stream) {
    for (const Job *next = jobs; next < jobs + count;) {
        batch<Job, Common> arguments = {common, {}, {}, 0};
        int32_t ctas = 0;
        for (; next < jobs + count && arguments.count < arguments.CAPACITY; next++) {
            arguments.jobs[arguments.count] = *next;
            arguments.first_ctas[arguments.count++] = ctas;
            ctas += (int32_t)ctas_for(*next);
        }
        if (ctas > 0)
            TRY(vendor::launch(kernel, ctas, CTA_THREADS, arguments, stream));
    }
    return OPTIM_OK;
}

} // namespace gpu

#endif
