#include "bf16.h"

#include <math.h>
#include <string.h>

enum { QUIET_NAN = 0x7fc0 };

void bf16_widen(int64_t count, const bf16 *from, float *to) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)from[i] << 16;
        memcpy(&to[i], &bits, sizeof bits);
    }
}

void bf16_narrow(int64_t count, const float *from, bf16 *to) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &from[i], sizeof bits);
        bits += 0x7fff + (bits >> 16 & 1);
        /* The carry could turn a NaN into a number. */
        to[i] = isnan(from[i]) ? QUIET_NAN : (bf16)(bits >> 16);
    }
}
