/* Which of a launch's jobs a CTA belongs to. */
#ifndef GPU_KERNELS_CTA_OWNER_CUH
#define GPU_KERNELS_CTA_OWNER_CUH

#include "gpu/kernels/kernels.cuh"

namespace gpu {

/* The last that starts no later, since an empty job starts where the next one does. */
template <class FirstCta>
LANEWISE int32_t owner_of_cta(int32_t cta, int32_t job_count, FirstCta first_cta_of) {
    int32_t low = 0;
    for (int32_t high = job_count; high - low > 1;) {
        const int32_t middle = low + (high - low) / 2;
        if (first_cta_of(middle) <= cta)
            low = middle;
        else
            high = middle;
    }
    return low;
}

} // namespace gpu

#endif
