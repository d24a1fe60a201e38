/* The layouts in f32 arithmetic for which every backend has a loop or kernel of its own. Any other
 * takes a general one, and gives the same bits. */
#ifndef FUSED_VARIANTS_H
#define FUSED_VARIANTS_H

#include "fused/layout.h"

/* Calls X(name, weights, grad, master, moment1, moment2, amsgrad) for each variant. The last two
 * rows are what a sharded step has, and so does accumulation in f32. */
#define EACH_VARIANT(X)                                                                            \
    WITH_USUAL_MOMENTS(X, f32, OPTIM_F32, OPTIM_MASTER_NONE)                                       \
    WITH_USUAL_MOMENTS(X, f16, OPTIM_F16, OPTIM_MASTER_NONE)                                       \
    WITH_USUAL_MOMENTS(X, f16_master, OPTIM_F16, OPTIM_MASTER_F32)                                 \
    WITH_USUAL_MOMENTS(X, bf16, OPTIM_BF16, OPTIM_MASTER_NONE)                                     \
    WITH_USUAL_MOMENTS(X, bf16_master, OPTIM_BF16, OPTIM_MASTER_F32)                               \
    WITH_USUAL_MOMENTS(X, bf16_split16, OPTIM_BF16, OPTIM_MASTER_SPLIT16)                          \
    WITH_USUAL_MOMENTS(X, bf16_split8, OPTIM_BF16, OPTIM_MASTER_SPLIT8)                            \
    WITH_USUAL_MOMENTS(X, bf16_stochastic, OPTIM_BF16, OPTIM_MASTER_STOCHASTIC)                    \
    WITH_USUAL_MOMENTS(X, bf16_master_stochastic, OPTIM_BF16, OPTIM_MASTER_F32_STOCHASTIC)         \
    WITH_F32_GRAD(X, f16_master, OPTIM_F16, OPTIM_MASTER_F32)                                      \
    WITH_F32_GRAD(X, bf16_split16, OPTIM_BF16, OPTIM_MASTER_SPLIT16)

#define WITH_USUAL_MOMENTS(X, name, dtype, master)                                                 \
    AMSGRAD_OFF_AND_ON(X, name##_moments32, dtype, dtype, master, OPTIM_FORMAT_FULL)               \
    AMSGRAD_OFF_AND_ON(X, name##_moments16, dtype, dtype, master, OPTIM_FORMAT_BF16)               \
    X(name##_moments8, dtype, dtype, master, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, false)          \
    X(name##_moments8_16_amsgrad, dtype, dtype, master, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_BF16, true)

#define WITH_F32_GRAD(X, name, dtype, master)                                                      \
    AMSGRAD_OFF_AND_ON(X, name##_moments32_grad32, dtype, OPTIM_F32, master, OPTIM_FORMAT_FULL)

#define AMSGRAD_OFF_AND_ON(X, name, weights, grad, master, moments)                                \
    X(name, weights, grad, master, moments, moments, false)                                        \
    X(name##_amsgrad, weights, grad, master, moments, moments, true)

#define AS_ENUMERATOR(name, ...) VARIANT_##name,
enum { EACH_VARIANT(AS_ENUMERATOR) VARIANT_COUNT };
#undef AS_ENUMERATOR

/* A backend's table has its general loop or kernel here, after the variants. */
enum { GENERAL_VARIANT = VARIANT_COUNT };

/* For the function that each variant calls with its layout. Without optimization, under ASan, or
 * in a test build with software flushing, a copy for each would take minutes to compile, so there
 * they share one. */
#if defined(__CUDA_ARCH__) ||                                                                      \
    (defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(SOFTWARE_FLUSH))
#define VARIANT_BODY LANEWISE
#elif defined(__CUDACC__)
#define VARIANT_BODY static __device__ __attribute__((noinline))
#else
#define VARIANT_BODY static __attribute__((noinline))
#endif

/* From what EACH_VARIANT gives after the name. */
SHARED struct layout layout_from(int weights, int grad, int master, int moment1, int moment2,
                                 bool amsgrad) {
    struct layout layout = uniform_layout(weights, master, moment1, amsgrad);
    layout.grad = (uint8_t)grad;
    layout.moment2 = (uint8_t)moment2;
    return layout;
}

#define VARIANT_KEY(weights, grad, master, moment1, moment2, amsgrad)                              \
    ((weights) << 16 | (grad) << 13 | (master) << 9 | (moment1) << 5 | (moment2) << 1 | (amsgrad))

SHARED int variant_of(struct layout layout) {
    switch (VARIANT_KEY(layout.weights, layout.grad, layout.master, layout.moment1, layout.moment2,
                        layout.amsgrad)) {
#define AS_CASE(name, ...)                                                                         \
    case VARIANT_KEY(__VA_ARGS__):                                                                 \
        return VARIANT_##name;
        EACH_VARIANT(AS_CASE)
#undef AS_CASE
    default:
        return GENERAL_VARIANT;
    }
}

#endif
