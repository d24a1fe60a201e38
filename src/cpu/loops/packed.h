/* The narrow formats of fused/formats, for AVX2 and AVX-512. Widening and narrowing a vector
 * costs them more than the rule does. So a "line" here is a vector of 16-bit lanes, which stays
 * that for as long as it can, and parts into its even and its odd elements, which takes no shuffle.
 *
 * The packed loops store no NaN, and nothing that is out of a block's usual range. They leave those
 * to the portable forms, which the tests hold them to.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

enum { PACKED_ELEMENTS = 2 * LANES, PACKED_BLOCKS = PACKED_ELEMENTS / BLOCK_ELEMENTS };

/* Lines pass through a loop's stages in batches. A group of them has a block for each lane. */
enum {
    GROUP_LINES = LANES / PACKED_BLOCKS,
    BATCH_LINES = 4 * GROUP_LINES,
    BATCH_ELEMENTS = BATCH_LINES * PACKED_ELEMENTS
};

/* With 32 registers, some passes are best taken as one. */
enum { HAS_SPARE_REGISTERS = VECTOR_BYTES == 64 };

/* With 16, the moments' pass is too long to hide both a root and a division. The weights' pass then
 * takes the division, which on Zen 3 saves up to a tenth. */
enum { DIVIDES_LATE = !HAS_SPARE_REGISTERS };

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t signed_halves __attribute__((vector_size(VECTOR_BYTES)));

/* The even elements of a line, then the odd ones. */
struct line {
    words of[2];
};

#include PACKED_PRIMITIVES

LANEWISE struct line widened(halves high) {
    return (struct line){{(words)high << 16, (words)high & 0xffff0000U}};
}

LANEWISE reals operand(struct line x, int k) {
    return flushed(from_bits(x.of[k]));
}

LANEWISE halves splat_half(int x) {
    return (halves){0} + (uint16_t)x;
}

LANEWISE halves load_halves(const char *buffer, int64_t i) {
    return (halves)load_reals(buffer + 2 * i, 0);
}

LANEWISE void store_halves(char *buffer, int64_t i, halves x) {
    store_reals(buffer + 2 * i, 0, (reals)x);
}

LANEWISE struct line load_line_as(int dtype, const char *buffer, int64_t i) {
    if (dtype == OPTIM_BF16)
        return widened(load_halves(buffer, i));
    return parted(load_as(dtype, buffer, i), load_as(dtype, buffer, i + LANES));
}

LANEWISE struct line noise_of(struct line phase, words drift) {
    return (struct line){{phase.of[0] + drift, phase.of[1] + drift}};
}

LANEWISE struct line dithered_line(struct line x, struct line noise, int dropped) {
    return (struct line){
        {dithered(x.of[0], noise.of[0], dropped), dithered(x.of[1], noise.of[1], dropped)}};
}

/* `spread` is that of the even elements. */
LANEWISE struct line phase_of_line(words spread) {
    return (struct line){{phase_of(spread), phase_of(spread + PHASE_SPREAD)}};
}

/* Where a batch keeps each moment. */
enum { M, V, MAXIMUM };

/* What the passes over a batch hand on, for one line. */
struct pending {
    struct line direction; /* until there is one, the gradient with any coupled decay, and then m */
    struct line root;      /* if DIVIDES_LATE */
    struct line phase;
    struct line m, v;          /* if they are coded in units of the next moment */
    struct line noise;         /* for the next rounding */
    halves codes[MAXIMUM + 1]; /* or dithered values, until there are codes */
    halves sizes[V + 1];       /* what decides the bases of m, and of v or its maximum */
};

/* Consecutive lines of a tensor, from element `first` on. As many are prefetched from `ahead`. */
struct stretch {
    int64_t first, ahead;
    char *grad;
    const char *grad_ahead;
    int grad_dtype;
};

/* Stretches of one length: a part of a run, or several rows of a table. */
struct batch {
    struct pending of[BATCH_LINES];
    /* For each block of m and of v: its base, and the word that its codes are worked out with. */
    uint32_t bases[V + 1][BATCH_LINES * PACKED_BLOCKS], units[V + 1][BATCH_LINES * PACKED_BLOCKS];
    struct rule rule;
    const struct coefficients *coefficients;
    struct stretch stretches[BATCH_LINES];
    int64_t stretch_count, stretch_lines;
    const struct buffers *at, *ahead; /* but for the gradient */
    struct layout layout;
    bool has_more; /* a master or an average */
    /* Of both weights and gradients, if there is no f32 master, average, coupled decay or pace. */
    int usual_dtype;
};

enum { ANY_BATCH = OPTIM_DTYPE_DEFAULT };

/* `i` counts from the stretch's start. */
LANEWISE struct line load_grad_line(const struct stretch *stretch, int dtype, int64_t i) {
    if (__builtin_expect(dtype == OPTIM_BF16, 1))
        return load_line_as(OPTIM_BF16, stretch->grad, i);
    if (__builtin_expect(dtype == OPTIM_F32, 1))
        return load_line_as(OPTIM_F32, stretch->grad, i);
    return dtype == NO_GRAD ? (struct line){0} : load_line_as(OPTIM_F16, stretch->grad, i);
}

/* The stages copy what they need of the batch, since any store could change it. `k` is a line's
 * place in the batch, and `i` is its first element in the tensor. */
#define FOR_EACH_STRETCH(batch, stretch, k)                                                        \
    for (int64_t k = 0, each = (batch)->stretch_lines, left = (batch)->stretch_count; left > 0;    \
         left = 0)                                                                                 \
        for (const struct stretch *(stretch) = (batch)->stretches; left > 0; left--, (stretch)++)

#define FOR_LINES_OF(stretch, k, i)                                                                \
    ROLLED                                                                                         \
    for (int64_t i = (stretch)->first, end = (k) + each; (k) < end; (k)++, (i) += PACKED_ELEMENTS)

#define FOR_EACH_LINE(batch, k, i)                                                                 \
    FOR_EACH_STRETCH (batch, stretch, k)                                                           \
        FOR_LINES_OF (stretch, k, i)
