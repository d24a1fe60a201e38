/* Any CPU: no intrinsics. A test build widens it, to run the 16-lane body without AVX-512. */
#ifdef PORTABLE_VECTOR_BYTES
#define VECTOR_BYTES PORTABLE_VECTOR_BYTES
#else
#define VECTOR_BYTES 16
#endif
#include "cpu/lanes.h"

LANEWISE reals square_root(reals x) {
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = IS_F64 ? (real)sqrt((double)x[lane]) : (real)sqrtf((float)x[lane]);
    return x;
}
