/* A kernel for each variant, which updates all of a step's aligned tensors in that layout. */
#include "gpu/kernels/rounds.cuh"

namespace gpu {

/* Comes after the pack's update, when there are registers for it. */
LANEWISE void update_pack_ema(pack *held, struct layout layout, char *ema, float share) {
    floats averages;
    UNROLLED
    for (int64_t w = 0; w < MOST_FLOAT_WORDS; w++)
        if (w < words_of_floats(layout))
            averages.of[w] = vendor::load_word(ema + w * vendor::WORD_BYTES);
    move_emas(held, layout, &averages, share);
    UNROLLED
    for (int64_t w = 0; w < MOST_FLOAT_WORDS; w++)
        if (w < words_of_floats(layout))
            vendor::store_word(ema + w * vendor::WORD_BYTES, averages.of[w]);
}

/* Returns the rounds in which this thread has left elements undone. */
template <bool IS_PLAIN> LANEWISE rounds sweep_packs(const span &mine, struct layout layout) {
    struct rule rule = mine.of->rule;
    rule.shifts_grad = false;
    if (IS_PLAIN)
        rule.couples_decay = rule.is_cautious = rule.forgets_moment1 = false;
    const bool has_ema = !IS_PLAIN && mine.of->layout.ema;
    const unsigned elements = (unsigned)pack_elements(layout);
    const unsigned whole = mine.count & -(has_blocks(layout) ? (unsigned)BLOCK_ELEMENTS : elements);
    unsigned i = threadIdx.x * elements, lanes = vendor::ALL_LANES;
    const bool starts_block = i % BLOCK_ELEMENTS == 0;
    struct buffers at = advanced(*mine.buffers, layout, mine.first + i);

    rounds undone = 0, round = 1;
    ROLLED
    for (;; i += (unsigned)round_elements(layout), round *= 2) {
        if (has_blocks(layout))
            lanes = vendor::lanes_where(i < whole, lanes);
        if (i >= whole)
            return i < mine.count ? undone | round : undone;
        pack held;
        load_pack(at, layout, &held);
        if (has_ema)
            vendor::prefetch(ema_of(mine, i));
        vendor::issue_loads_first();
        if (update_pack(&held, &held.of[GRAD], at.noise_position, layout, &rule, lanes)) {
            store_pack(at, layout, held, starts_block, rule.zeroes_grad);
            if (has_ema && !has_blocks(layout))
                update_pack_ema(&held, layout, ema_of(mine, i),
                                (float)mine.of->coefficients.ema_share);
        } else {
            undone |= round;
        }
        at = advanced(at, layout, round_elements(layout));
    }
}

/* Beside 8-bit moments there are no registers for the average, so a thread reads its new weights
 * back from the cache. */
LANEWISE void sweep_ema(const span &mine, struct layout layout, rounds undone) {
    ROLLED
    for (unsigned i = threadIdx.x * (unsigned)pack_elements(layout); i < mine.count;
         i += (unsigned)round_elements(layout), undone /= 2) {
        if (undone % 2)
            continue;
        const struct buffers at = advanced(*mine.buffers, layout, mine.first + i);
        pack held;
        held.of[WEIGHTS] = load_part(at.of[WEIGHTS], part_bytes(layout, WEIGHTS));
        if (uses(layout, MASTER))
            held.of[MASTER] = load_part(at.of[MASTER], part_bytes(layout, MASTER));
        update_pack_ema(&held, layout, ema_of(mine, i), (float)mine.of->coefficients.ema_share);
    }
}

VARIANT_BODY void update_span(const update_arguments &arguments, struct layout layout) {
    const span mine = span_of_cta(arguments);
    const method how = mine.of->how;
    rounds undone = ~0U;
    if (how == method::PLAIN) {
        undone = sweep_packs<true>(mine, layout);
    } else if (how == method::BRANCHING) {
        undone = sweep_packs<false>(mine, layout);
        if (has_blocks(layout) && mine.of->layout.ema)
            sweep_ema(mine, layout, undone);
    }

    if (how == method::SKIPPED)
        zero_grad_of_span(mine, layout);
    else if (vendor::lanes_where(undone != 0))
        sweep_undone(mine, layout, undone);
}

/* Seven CTAs on a multiprocessor leave a thread 72 registers, and have 44 KB of loads to issue in
 * the smallest layout. A wider one has as many with six, and needs their 80 registers. Beside
 * blocks, an 8-bit maximum and a linear m each take the registers of one more, and so does a newer
 * GPU or an older compiler. Older GPUs always need more, and have less bandwidth for each
 * multiprocessor to keep busy. Four CTAs leave enough for anything. */
constexpr int ctas_at_once(int /* weights */, int /* grad */, int master, int moment1, int moment2,
                           bool amsgrad) {
    const bool is_split = master == OPTIM_MASTER_SPLIT16 || master == OPTIM_MASTER_SPLIT8;
    const bool is_wide = moment1 != OPTIM_FORMAT_FULL && (is_split || amsgrad);
    const int for_blocks = (moment2 == OPTIM_FORMAT_8BIT_AMSGRAD) +
                           (RELATIVE_FORMATS >> moment1 & 1) +
                           (vendor::IS_NEWER_GPU || vendor::IS_OLDER_COMPILER);
    const int ctas =
        7 - is_wide - vendor::IS_OLDER_GPU - (BLOCK_FORMATS >> moment1 & 1 ? for_blocks : 0);
    return ctas > 4 ? ctas : 4;
}

#define DEFINE_KERNEL(name, ...)                                                                   \
    static __global__ void __launch_bounds__(UPDATE_THREADS, ctas_at_once(__VA_ARGS__))            \
        update_##name##_kernel(const __grid_constant__ update_arguments arguments) {               \
        update_span(arguments, layout_from(__VA_ARGS__));                                          \
    }
EACH_GPU_VARIANT(DEFINE_KERNEL)

static update_kernel kernel_at(int kernel) {
#define AS_KERNEL(name, ...) update_##name##_kernel,
    static const update_kernel kernels[VARIANT_COUNT] = {EACH_GPU_VARIANT(AS_KERNEL)};
    return kernel < FIRST_ANYWHERE ? kernels[kernel] : anywhere_kernel(kernel - FIRST_ANYWHERE);
}

optim_status load_update_kernels(bool *can_start_early) {
    for (int kernel = 0; kernel < GENERAL_KERNEL; kernel++)
        TRY(vendor::load(kernel_at(kernel), can_start_early));
    return OPTIM_OK;
}

optim_status launch_update(int kernel, const update_arguments &arguments, int32_t ctas,
                           bool starts_early, void *stream) {
    if (kernel == GENERAL_KERNEL)
        return launch_general_update(arguments, ctas, starts_early, stream);
    return vendor::launch(kernel_at(kernel), ctas, UPDATE_THREADS, arguments, stream, starts_early);
}

} // namespace gpu
