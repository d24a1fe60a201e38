/* Converting state on the host, for any device. */
#include <stdatomic.h>

#include "backend.h"
#include "cpu/dispatch.h"
#include "fused/fp_mode.h"

/* They are chosen once, since a virtual CPU is slow to say what it has. */
static const struct loops *fastest_loops(struct layout layout) {
    static atomic_int chosen = OPTIM_ISA_AUTO;
    optim_isa isa = (optim_isa)atomic_load_explicit(&chosen, memory_order_relaxed);
    if (isa == OPTIM_ISA_AUTO) {
        if (choose_isa(OPTIM_ISA_AUTO, &isa) != OPTIM_OK)
            isa = OPTIM_ISA_PORTABLE;
        atomic_store_explicit(&chosen, (int)isa, memory_order_relaxed);
    }
    return loops_for(isa, layout);
}

void decode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  float *values) {
    const fp_mode callers_mode = fp_mode_enter(true);
    fastest_loops(layout)->decode(at, buffer, count, layout, (char *)values);
    fp_mode_restore(&callers_mode);
}

void encode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  const float *values) {
    const fp_mode callers_mode = fp_mode_enter(true);
    fastest_loops(layout)->encode(at, buffer, count, layout, (const char *)values);
    fp_mode_restore(&callers_mode);
}

/* It is not inlined, so that none of its arithmetic can move across a change of mode. */
static __attribute__((noinline)) double missed_share(double stamp, double clock) {
    return share_since(stamp, clock);
}

void catch_up_values(const struct buffers *at, int64_t count, struct layout layout, double stamp,
                     double clock) {
    const fp_mode callers_mode = fp_mode_enter(true);
    fastest_loops(layout)->move_ema(at, count, layout, missed_share(stamp, clock));
    fp_mode_restore(&callers_mode);
}

void scale_values(float *values, int64_t count, double times, double over) {
    if (times == over)
        return;
    const fp_mode callers_mode = fp_mode_enter(false);
    fastest_loops(layout_of_grad(OPTIM_F32))->scale(values, count, times, over);
    fp_mode_restore(&callers_mode);
}
