/* A kernel for each variant, which updates all of a step's tensors in that layout. A CTA takes
 * its span in rounds, and in each round a thread takes one pack. */
#include "gpu/pack.cuh"
#include "gpu/task.cuh"

namespace gpu {

using namespace f32::finite;

constexpr int UPDATE_THREADS = 128;

/* A set of rounds, a bit for each. */
using rounds = unsigned;

static_assert(LONGEST_SPAN / (UPDATE_THREADS * 4) < 8 * sizeof(rounds), "a bit a round");

SHARED int round_elements(struct layout layout) {
    return UPDATE_THREADS * pack_elements(layout);
}

LANEWISE char *ema_of(const span &mine, unsigned i) {
    return mine.of->buffers.of[EMA] + (mine.first + i) * (int64_t)sizeof(float);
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
    struct buffers at = advanced(mine.of->buffers, layout, mine.first + i);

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
        if (update_pack(&held, at.noise_position, layout, &rule, lanes)) {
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
        const struct buffers at = advanced(mine.of->buffers, layout, mine.first + i);
        pack held;
        held.of[WEIGHTS] = load_part(at.of[WEIGHTS], pack_bytes(layout, WEIGHTS));
        if (uses(layout, MASTER))
            held.of[MASTER] = load_part(at.of[MASTER], pack_bytes(layout, MASTER));
        update_pack_ema(&held, layout, ema_of(mine, i), (float)mine.of->coefficients.ema_share);
    }
}

/* The warp does the packs that its threads have left, in the full arithmetic and an element to a
 * thread. These are a tensor's last few elements, and packs with a NaN or a huge value. */
LANEWISE void sweep_undone(const span &mine, struct layout layout, rounds undone) {
    const int lane = (int)(threadIdx.x % vendor::WARP_LANES), elements = pack_elements(layout);
    const int packs_at_once = vendor::WARP_LANES / elements;
    const auto constants = f32::precision::prepare(&mine.of->coefficients);
    layout.ema = mine.of->layout.ema;
    ROLLED
    for (int first = ((int)threadIdx.x - lane) * elements; first < (int)mine.count;
         first += round_elements(layout), undone /= 2) {
        int i = first + lane;
        ROLLED
        for (unsigned packs = vendor::lanes_where(undone % 2); packs != 0;
             packs >>= packs_at_once, i += vendor::WARP_LANES)
            f32::precision::update(&mine.of->buffers, mine.first + i,
                                   i < (int)mine.count && (packs >> lane / elements) % 2, layout,
                                   &constants);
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
        skip_span(mine, layout);
    else if (vendor::lanes_where(undone != 0))
        sweep_undone(mine, layout, undone);
}

/* Seven CTAs on a multiprocessor leave a thread 72 registers, and have 44 KB of loads to issue in
 * the smallest layout. A wider one has as many with six, and needs their 80 registers. */
constexpr int ctas_at_once(int /* weights */, int /* grad */, int master, int moments,
                           bool amsgrad) {
    const bool is_split = master == OPTIM_MASTER_SPLIT16 || master == OPTIM_MASTER_SPLIT8;
    return moments != OPTIM_FORMAT_FULL && (is_split || amsgrad) ? 6 : 7;
}

#define DEFINE_KERNEL(name, ...)                                                                   \
    static __global__ void __launch_bounds__(UPDATE_THREADS, ctas_at_once(__VA_ARGS__))            \
        update_##name##_kernel(const __grid_constant__ update_arguments arguments) {               \
        update_span(arguments, layout_from(__VA_ARGS__));                                          \
    }
EACH_VARIANT(DEFINE_KERNEL)

#define AS_KERNEL(name, ...) update_##name##_kernel,
static void (*const kernels[VARIANT_COUNT])(update_arguments) = {EACH_VARIANT(AS_KERNEL)};

optim_status load_update_kernels(bool *can_start_early) {
    for (const auto kernel : kernels)
        TRY(vendor::load(kernel, can_start_early));
    return OPTIM_OK;
}

optim_status launch_update(int variant, const update_arguments &arguments, int32_t ctas,
                           bool starts_early, void *stream) {
    if (variant == GENERAL_VARIANT)
        return launch_general_update(arguments, ctas, starts_early, stream);
    return vendor::launch(kernels[variant], ctas, UPDATE_THREADS, arguments, stream, starts_early);
}

} // namespace gpu
