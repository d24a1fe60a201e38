#include "cpu/coefficient_cache.h"

#include <string.h>

#include "fused/fp_mode.h"

/* Not inlined, so that none of its arithmetic can move across a change of mode. */
static __attribute__((noinline)) void fill(struct cached_coefficients *entry,
                                           const struct engine *engine,
                                           const struct device_tensor *tensor) {
    entry->coefficients = coefficients_for(&engine->configs[tensor->group], tensor->lr_scale,
                                           entry->t, &control_of(engine)->decision, entry->f64);
}

const struct coefficients *cached_coefficients(struct coefficient_cache *cache,
                                               const struct engine *engine,
                                               const struct device_tensor *tensor, int64_t t) {
    struct cached_coefficients *entry = &cache->entries[tensor->group % CACHED_GROUPS];
    const bool f64 = tensor->layout.weights == OPTIM_F64;
    uint64_t lr_scale_bits;
    memcpy(&lr_scale_bits, &tensor->lr_scale, sizeof lr_scale_bits);
    if (entry->t != t || entry->lr_scale_bits != lr_scale_bits || entry->group != tensor->group ||
        entry->f64 != f64) {
        entry->t = t;
        entry->lr_scale_bits = lr_scale_bits;
        entry->group = tensor->group;
        entry->f64 = f64;
        fp_mode_set(false);
        fill(entry, engine, tensor);
        fp_mode_set(true);
    }
    return &entry->coefficients;
}
