/* The rule and the formats in an f32 arithmetic that has no branch and flushes in hardware.
 *
 * Each operation either gives the bits of fused/arithmetic.h, or an infinity or a NaN. The latter
 * happens only to values that are not finite or are beyond 2^63, and the caller must then do that
 * element again with the operations of namespace f32. So no store here has to care about a NaN. */
#ifndef GPU_KERNELS_FINITE_CUH
#define GPU_KERNELS_FINITE_CUH

#include "gpu/kernels/precisions.cuh"

namespace gpu::f32::finite {

/* The operations flush their own operands. */
LANEWISE float flushed(float x) {
    return x;
}

/* A subnormal sum is exact, so it is flushed whenever the hardware judges it. */
LANEWISE float add(float a, float b) {
    return vendor::flushing_add(a, b);
}

LANEWISE float sub(float a, float b) {
    return add(a, -b);
}

/* Rounding toward zero cannot lift a product out of the subnormals, so again it does not matter
 * when the hardware judges it. */
LANEWISE float exact_mul(float a, float b) {
    return vendor::flushing_mul_toward_zero(a, b);
}

/* Twice the product is rounded to full precision even where the product is at the boundary. */
LANEWISE float mul(float a, float b) {
    return exact_mul(vendor::flushing_mul(add(a, a), b), 0.5F);
}

/* With such a weight, an x that takes the first product to the boundary is far below 1, so the
 * second is zero whichever way the first went. */
SHARED bool can_weigh_squares(double weight) {
    return weight >= 0x1p-60;
}

LANEWISE float weighted_square(float weight, float x) {
    return exact_mul(vendor::flushing_mul(vendor::flushing_mul(add(weight, weight), x), x), 0.5F);
}

/* The next two take the steps that nvcc takes for a correctly rounded result. It branches away for
 * tiny operands and for a root of zero, which are common here, so these scale them up instead. */

LANEWISE float root_of(float x) {
    const float lifted = vendor::flushing_mul(x, 0x1p64F);
    const float instead_of_zero = 0x1p-100F; /* and too small to change anything else */
    const float reciprocal = vendor::approximate_reciprocal_root(lifted + instead_of_zero);
    const float root = lifted * reciprocal;
    return exact_mul(fmaf(fmaf(-root, root, lifted), 0.5F * reciprocal, root), 0x1p-32F);
}

/* With a larger eps, a divisor could be too large for its reciprocal to be normal. */
constexpr double LARGEST_EPS = 0x1p60;

LANEWISE float divide(float a, float b) {
    const float lifted = vendor::flushing_mul(a, 0x1p64F);
    const float rough = vendor::approximate_reciprocal(b);
    const float reciprocal = fmaf(rough, fmaf(-b, rough, 1), rough);
    const float quotient = lifted * reciprocal;
    const float excess = fmaf(b, quotient, -lifted); /* this way round, -0 keeps its sign */
    return exact_mul(fmaf(-reciprocal, excess, quotient), 0x1p-64F);
}

/* These lose a NaN in `b` or in `x`, which add_to_finite_check makes up for. */

LANEWISE float maximum(float a, float b) {
    a = exact_mul(a, 1);
    return a <= b ? b : a;
}

LANEWISE float larger_or_second(float x, float b) {
    return fmaxf(x, b);
}

LANEWISE float smaller_or_second(float x, float b) {
    return fminf(x, b);
}

LANEWISE float clamped(float x, float lowest, float highest) {
    return fmaxf(lowest, fminf(highest, x));
}

LANEWISE float unless_nan(float x, float /* otherwise */) {
    return x;
}

#include "fused/rule.h"

#include "fused/formats/lanes.h"

#include "fused/float_squares.h"

/* A running sum that is finite only if all the operations gave their proper bits. An infinity or a
 * NaN anywhere else in the rule ends up in one of these values. */
LANEWISE float add_to_finite_check(float sum, struct values updated, struct layout layout) {
    sum = fmaf(updated.direction, updated.p, sum);
    /* The root of v would show a v below zero too, but AMSGrad does not take it. A v that is a
     * fraction of its maximum has no sign, and the rule passes its NaN on. */
    const bool hides_v = layout.amsgrad && layout.moment2 != OPTIM_FORMAT_8BIT_AMSGRAD;
    return hides_v && bits_of(updated.v) >= bits_of(INFINITY) ? NAN : sum;
}

} // namespace gpu::f32::finite

#endif
