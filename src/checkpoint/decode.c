#include "checkpoint/decode.h"

#include <string.h>

#include "backend.h"
#include "base/error.h"
#include "fused/fp_mode.h"

/* A moment reads like weights without a master. */
static void decode_floats(struct encoded *encoded, float *floats) {
    const struct buffers at = {
        .of = {[WEIGHTS] = (char *)&encoded->stored, [MASTER] = (char *)encoded->companion}};
    const int master = encoded->master ? encoded->master : OPTIM_MASTER_NONE;
    decode_state(&at, MASTER, encoded->count,
                 uniform_layout(encoded->dtype, master, OPTIM_FORMAT_FULL, false), floats);
}

void decode_values(struct encoded *encoded, int dtype, union values *values) {
    const fp_mode callers_mode = fp_mode_enter(false);
    if (encoded->dtype == dtype) {
        memcpy(values, &encoded->stored, (size_t)(encoded->count * dtype_width(dtype)));
    } else if (encoded->dtype == OPTIM_F64) {
        for (int64_t i = 0; i < encoded->count; i++)
            values->floats[i] = (float)encoded->stored.doubles[i];
    } else {
        decode_floats(encoded, values->floats);
        /* From the end, since a double covers two floats. */
        for (int64_t i = encoded->count; dtype == OPTIM_F64 && i-- > 0;)
            values->doubles[i] = (double)values->floats[i];
    }
    fp_mode_restore(&callers_mode);
}

optim_status decode_step(const struct source *source, const struct entry *entry, int64_t *step) {
    union {
        int64_t wide;
        int32_t narrow;
    } stored = {0};
    TRY(read_entry(source, entry, 0, &stored, (size_t)dtype_width(entry->dtype)));
    *step = entry->dtype == DTYPE_I32 ? stored.narrow : stored.wide;
    if (is_real(entry->dtype)) {
        struct encoded encoded = {.count = 1, .dtype = entry->dtype};
        union values values;
        memcpy(&encoded.stored, &stored, sizeof stored);
        decode_values(&encoded, OPTIM_F64, &values);
        const double real = values.doubles[0];
        *step = real >= 0 && real < 0x1p63 && real == floor(real) ? (int64_t)real : -1;
    }
    if (*step >= 0)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_BAD_FILE, "%s is not a whole number from 0 up",
                quote(entry->name).text);
}
