/* AVX2, with F16C. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#include "cpu/lanes.h"

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)_mm256_sqrt_pd((__m256d)x) : (reals)_mm256_sqrt_ps((__m256)x);
}
