#include "cpu/coefficient_cache.h"

#include <string.h>

#include "cpu/control.h"
#include "fused/fp_mode.h"

/* Not inlined, so that none of its arithmetic can move across a change of mode. */
static __attribute__((noinline)) void fill(const struct backend_view *view,
                                           const struct device_tensor *tensor, const int64_t *t,
                                           int count, struct coefficients *each) {
    struct decision decision = control_of(view)->decision;
    decision.grad_factor = *grad_factor_of(view, (int32_t)(tensor - view->tensors));
    for (int i = 0; i < count; i++) {
        each[i] = coefficients_for(view->configs, tensor, t[i], &decision);
        each[i].starts_ema = control_of(view)->starts_ema != 0;
    }
}

void coefficients_for_steps(const struct backend_view *view, const struct device_tensor *tensor,
                            const int64_t *t, int count, struct coefficients *each) {
    fp_mode_set(false);
    fill(view, tensor, t, count, each);
    fp_mode_set(true);
}

static uint64_t bits_at(const double *value) {
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits;
}

static struct coefficient_key key_for(const struct backend_view *view,
                                      const struct device_tensor *tensor, int64_t t) {
    const int32_t slot = (int32_t)(tensor - view->tensors);
    struct coefficient_key key = {.t = t,
                                  .lr_scale_bits = bits_at(&tensor->lr_scale),
                                  .grad_factor_bits = bits_at(grad_factor_of(view, slot)),
                                  .group = tensor->group,
                                  .traits = (tensor->layout.weights == OPTIM_F64) |
                                            tensor->sparsity << 1 | tensor->layout.moment1 << 8 |
                                            tensor->layout.moment2 << 16};
    for (int i = 0; tensor->factors && i < FACTORS; i++) {
        const double *factor = factor_address(tensor, MOMENT1 + i);
        key.factor_bits[i] = factor ? bits_at(factor) : 0;
        key.traits |= factor ? 8 << i : 0;
    }
    return key;
}

static bool same_key(struct coefficient_key a, struct coefficient_key b) {
    return a.t == b.t && a.lr_scale_bits == b.lr_scale_bits &&
           a.grad_factor_bits == b.grad_factor_bits && a.factor_bits[0] == b.factor_bits[0] &&
           a.factor_bits[1] == b.factor_bits[1] && a.group == b.group && a.traits == b.traits;
}

const struct coefficients *cached_coefficients(struct coefficient_cache *cache,
                                               const struct backend_view *view,
                                               const struct device_tensor *tensor, int64_t t) {
    struct cached_coefficients *entry = &cache->entries[tensor->group % CACHED_GROUPS];
    const struct coefficient_key key = key_for(view, tensor, t);
    if (!same_key(entry->key, key)) {
        entry->key = key;
        coefficients_for_steps(view, tensor, &entry->key.t, 1, &entry->coefficients);
    }
    return &entry->coefficients;
}
