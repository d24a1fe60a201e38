/* NEON on AArch64. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "cpu/lanes.h"

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)vsqrtq_f64((float64x2_t)x) : (reals)vsqrtq_f32((float32x4_t)x);
}
