/* What both kernels of a variant share. A CTA takes its span in rounds, and in each round a thread
 * takes one pack. */
#ifndef GPU_KERNELS_ROUNDS_CUH
#define GPU_KERNELS_ROUNDS_CUH

#include "gpu/kernels/pack.cuh"
#include "gpu/kernels/task.cuh"

namespace gpu {

using namespace f32::finite;

/* A set of rounds, a bit for each. */
using rounds = unsigned;

static_assert(LONGEST_SPAN / (UPDATE_THREADS * 4) < 8 * sizeof(rounds), "a bit a round");

SHARED int round_elements(struct layout layout) {
    return UPDATE_THREADS * pack_elements(layout);
}

LANEWISE char *ema_of(const span &mine, unsigned i) {
    return mine.buffers->of[EMA] + (mine.first + i) * (int64_t)sizeof(float);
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
            f32::precision::update(mine.buffers, grad_bases_of(mine.buffers), mine.first + i,
                                   i < (int)mine.count && (packs >> lane / elements) % 2, layout,
                                   &constants);
    }
}

} // namespace gpu

#endif
