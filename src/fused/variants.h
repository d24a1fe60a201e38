/* The layouts in f32 arithmetic for which a backend has a loop or kernel of its own. Any other
 * takes a general one, and gives the same bits. */
#ifndef FUSED_VARIANTS_H
#define FUSED_VARIANTS_H

#include "fused/layout.h"

/* Calls X(name, weights, grad, master, moment1, moment2, amsgrad) for each variant of every
 * backend. A gradient in f32 is what a sharded step has, and so does accumulation in f32. */
#define EACH_VARIANT(X)                                                                            \
    WITH_ANY_WEIGHTS(X, moments32, OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL, false)                    \
    WITH_ANY_WEIGHTS(X, moments32_amsgrad, OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL, true)             \
    WITH_ANY_WEIGHTS(X, moments16, OPTIM_FORMAT_BF16, OPTIM_FORMAT_BF16, false)                    \
    WITH_ANY_WEIGHTS(X, moments16_amsgrad, OPTIM_FORMAT_BF16, OPTIM_FORMAT_BF16, true)             \
    WITH_ANY_WEIGHTS(X, moments8, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, false)                     \
    WITH_USUAL_WEIGHTS(X, moments8_16_amsgrad, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_BF16, true)         \
    WITH_F32_GRAD(X, moments32_grad32, OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL, false)                \
    WITH_F32_GRAD(X, moments32_grad32_amsgrad, OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL, true)

/* A GPU has more, since its general kernel is so much slower. */
#define EACH_GPU_VARIANT(X)                                                                        \
    EACH_VARIANT(X)                                                                                \
    WITH_ANY_WEIGHTS(X, moments8_amsgrad, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT_AMSGRAD, true)      \
    WITH_ANY_WEIGHTS(X, linear8, OPTIM_FORMAT_8BIT_LINEAR, OPTIM_FORMAT_8BIT, false)               \
    WITH_ANY_WEIGHTS(X, linear8_amsgrad, OPTIM_FORMAT_8BIT_LINEAR, OPTIM_FORMAT_8BIT_AMSGRAD,      \
                     true)                                                                         \
    WITH_USUAL_WEIGHTS(X, linear8_4, OPTIM_FORMAT_8BIT_LINEAR, OPTIM_FORMAT_4BIT, false)           \
    WITH_USUAL_WEIGHTS(X, moments4, OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, false)                   \
    WITH_USUAL_WEIGHTS(X, moments4_8, OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT, false)                 \
    WITH_USUAL_WEIGHTS(X, moments4_8_amsgrad, OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT_AMSGRAD, true)

#define WITH_USUAL_WEIGHTS(X, name, ...)                                                           \
    X(f32_##name, OPTIM_F32, OPTIM_F32, OPTIM_MASTER_NONE, __VA_ARGS__)                            \
    X(bf16_split16_##name, OPTIM_BF16, OPTIM_BF16, OPTIM_MASTER_SPLIT16, __VA_ARGS__)              \
    X(bf16_split8_##name, OPTIM_BF16, OPTIM_BF16, OPTIM_MASTER_SPLIT8, __VA_ARGS__)                \
    X(bf16_stochastic_##name, OPTIM_BF16, OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, __VA_ARGS__)

#define WITH_ANY_WEIGHTS(X, name, ...)                                                             \
    WITH_USUAL_WEIGHTS(X, name, __VA_ARGS__)                                                       \
    X(f16_##name, OPTIM_F16, OPTIM_F16, OPTIM_MASTER_NONE, __VA_ARGS__)                            \
    X(f16_master_##name, OPTIM_F16, OPTIM_F16, OPTIM_MASTER_F32, __VA_ARGS__)                      \
    X(bf16_##name, OPTIM_BF16, OPTIM_BF16, OPTIM_MASTER_NONE, __VA_ARGS__)                         \
    X(bf16_master_##name, OPTIM_BF16, OPTIM_BF16, OPTIM_MASTER_F32, __VA_ARGS__)                   \
    X(bf16_master_stochastic_##name, OPTIM_BF16, OPTIM_BF16, OPTIM_MASTER_F32_STOCHASTIC,          \
      __VA_ARGS__)

#define WITH_F32_GRAD(X, name, ...)                                                                \
    X(f16_master_##name, OPTIM_F16, OPTIM_F32, OPTIM_MASTER_F32, __VA_ARGS__)                      \
    X(bf16_split16_##name, OPTIM_BF16, OPTIM_F32, OPTIM_MASTER_SPLIT16, __VA_ARGS__)

#define AS_ENUMERATOR(name, ...) VARIANT_##name,
enum { EACH_GPU_VARIANT(AS_ENUMERATOR) VARIANT_COUNT };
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
        EACH_GPU_VARIANT(AS_CASE)
#undef AS_CASE
    default:
        return GENERAL_VARIANT;
    }
}

#endif
