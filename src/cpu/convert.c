#include "cpu/convert.h"

#include "cpu/dispatch.h"
#include "cpu/fp_mode.h"

void decode_master(const struct buffers *at, int64_t count, struct layout layout, float *values) {
    const fp_mode callers_mode = fp_mode_enter(true);
    loops_for(OPTIM_ISA_PORTABLE, layout)->decode_master(at, count, layout, (char *)values);
    fp_mode_restore(&callers_mode);
}

void encode_master(const struct buffers *at, int64_t count, struct layout layout,
                   const float *values) {
    const fp_mode callers_mode = fp_mode_enter(true);
    loops_for(OPTIM_ISA_PORTABLE, layout)->encode_master(at, count, layout, (const char *)values);
    fp_mode_restore(&callers_mode);
}
