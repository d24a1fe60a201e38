/* The build defines ISA_HEADER, PRECISION, and LOOPS as the name of the table at the end. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) ||             \
    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "fast math would change the results: end the flags with -fno-fast-math -ffp-contract=off"
#endif

#include "cpu/loops/loops.h"

#include "base/os/vector_moves.h"

#include ISA_HEADER

#include "fused/update.h"
#include "fused/variants.h"

enum {
    DTYPE = IS_F64 ? OPTIM_F64 : OPTIM_F32,
    /* In f32 this is also a block. */
    LINE_ELEMENTS = CACHE_LINE_BYTES / sizeof(real),
    LINE_VECTORS = LINE_ELEMENTS / LANES
};

#ifndef HAS_MASKED_BYTES

/* Copies at most a line, and fills the rest of it with zeros. */
LANEWISE void fill_line(char *line, const char *from, size_t bytes) {
    memset(line, 0, CACHE_LINE_BYTES);
    memcpy(line, from, bytes);
}

LANEWISE void copy_from_line(char *to, const char *line, size_t bytes) {
    memcpy(to, line, bytes);
}

#endif

/* Lanes past the gradient's end are zero. */
LANEWISE reals load_last_grad(const char *grad, int64_t first, int64_t end, struct layout layout) {
    const int width = element_bytes(layout, GRAD);
    _Alignas(VECTOR_BYTES) char padded[CACHE_LINE_BYTES];
    fill_line(padded, grad + first * width, (size_t)((end - first) * width));
    return load_grad(padded, 0, layout);
}

/* Each part uses only those above it. */
#include "cpu/loops/lines.h"

#if PRECISION == 32
#include "cpu/loops/tile.h"

#include "cpu/loops/convert.h"
#endif
#ifdef PACKED_PRIMITIVES
#include "cpu/loops/packed.h"

#include "cpu/loops/packed_formats.h"
#include "cpu/loops/packed_weights.h"

#include "cpu/loops/packed_moments.h"

#include "cpu/loops/stages.h"
#endif

#include "cpu/loops/dense.h"

#include "cpu/loops/average.h"
#include "cpu/loops/ema.h"
#include "cpu/loops/measure.h"
#include "cpu/loops/rows.h"
#include "cpu/loops/sums.h"

const struct loops LOOPS = {.update = update,
                            .update_rows = update_rows,
                            .move_ema = move_ema,
                            .measure = measure,
                            .fold = fold,
                            .accumulate = accumulate,
                            .merge = merge,
#if PRECISION == 32
                            .decode = decode,
                            .encode = encode,
                            .scale = scale,
                            .gather_moments = gather_moments,
                            .decode_sum = decode_sum,
#endif
                            .average = average};
