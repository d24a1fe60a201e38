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
