/* Converting state with the portable loops. */
#include "backend.h"
#include "cpu/dispatch.h"
#include "fused/fp_mode.h"

void decode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  float *values) {
    const fp_mode callers_mode = fp_mode_enter(true);
    loops_for(OPTIM_ISA_PORTABLE, layout)->decode(at, buffer, count, layout, (char *)values);
    fp_mode_restore(&callers_mode);
}

void encode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  const float *values) {
    const fp_mode callers_mode = fp_mode_enter(true);
    loops_for(OPTIM_ISA_PORTABLE, layout)->encode(at, buffer, count, layout, (const char *)values);
    fp_mode_restore(&callers_mode);
}

/* These are not inlined, so that none of their arithmetic can move across a change of mode. */

static __attribute__((noinline)) double missed_share(double stamp, double clock) {
    return share_since(stamp, clock);
}

static __attribute__((noinline)) void scale(float *values, int64_t count, double times,
                                            double over) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) { /* the compiler makes vectors of these */
        UNROLLED
        for (int k = 0; k < 4; k++)
            values[i + k] = (float)((double)values[i + k] * times / over);
    }
    for (; i < count; i++)
        values[i] = (float)((double)values[i] * times / over);
}

void catch_up_values(const struct buffers *at, int64_t count, struct layout layout, double stamp,
                     double clock) {
    const fp_mode callers_mode = fp_mode_enter(true);
    loops_for(OPTIM_ISA_PORTABLE, layout)->move_ema(at, count, layout, missed_share(stamp, clock));
    fp_mode_restore(&callers_mode);
}

void scale_values(float *values, int64_t count, double times, double over) {
    if (times == over)
        return;
    const fp_mode callers_mode = fp_mode_enter(false);
    scale(values, count, times, over);
    fp_mode_restore(&callers_mode);
}
