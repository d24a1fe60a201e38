/* AVX-512 F, BW, DQ and VL: every Xeon since Skylake, and Zen 4. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#include "cpu/lanes.h"

LANEWISE reals square_root(reals x) {
    return IS_F64 ? (reals)_mm512_sqrt_pd((__m512d)x) : (reals)_mm512_sqrt_ps((__m512)x);
}
