/* Neighbouring tensors mostly share their coefficients, and working them out takes as long as
 * updating a hundred elements. */
#ifndef CPU_COEFFICIENT_CACHE_H
#define CPU_COEFFICIENT_CACHE_H

#include "backend.h"
#include "fused/coefficients.h"

enum { CACHED_GROUPS = 8 };

/* All that coefficients_for reads of a tensor. */
struct coefficient_key {
    int64_t t;
    uint64_t lr_scale_bits, grad_factor_bits, factor_bits[FACTORS];
    int32_t group, traits;
};

/* One thread's, for one step. */
struct coefficient_cache {
    struct cached_coefficients {
        struct coefficient_key key;
        struct coefficients coefficients;
    } entries[CACHED_GROUPS];
};

/* Clearing all of it would take as long as a small step. No update has the number 0. */
static inline void empty_cache(struct coefficient_cache *cache) {
    UNROLLED
    for (int i = 0; i < CACHED_GROUPS; i++)
        cache->entries[i].key.t = 0;
}

/* For update number `t` of a tensor. Leaves fp_mode_set(true), which all but the first call expect.
 */
const struct coefficients *cached_coefficients(struct coefficient_cache *cache,
                                               const struct backend_view *view,
                                               const struct device_tensor *tensor, int64_t t);

/* The same for several updates of its rows. A change of mode waits for all that is under way, so
 * they share one. */
void coefficients_for_steps(const struct backend_view *view, const struct device_tensor *tensor,
                            const int64_t *t, int count, struct coefficients *each);

#endif
