/* The library's own sqrt and ldexp, which take the place of MinGW's. */
#include <fenv.h>
#include <float.h>

#include "base/os/exact_math.h"
#include "fused/fp_mode.h"
#include "support/expect.h"

Test(windows_math, a_root_is_rounded_once) {
    /* The x87 unit rounds this one's up to a tie, and then to 1. */
    volatile double below_one = 0x1.fffffffffffffp-1;
    EXPECT(sqrt(below_one) == below_one);
}

Test(windows_math, ldexp_rounds_to_nearest_whatever_the_callers_mode) {
    const double values[] = {0,         -0.0,      1,       -1.5,    0x1.0000000000001p0,
                             0x1p-1074, 0x3p-1070, DBL_MIN, DBL_MAX, INFINITY};
    for (int i = 0; i < LENGTH(values); i++) {
        for (int exponent = -2200; exponent <= 2200; exponent++) {
            const volatile double value = values[i];
            const volatile double wanted = (double)ldexpl(value, exponent);
            fesetround(FE_UPWARD);
            fp_mode_set(false);
            const volatile double found = ldexp(value, exponent);
            fesetenv(FE_DFL_ENV);
            set_scene("%a, %d", value, exponent);
            EXPECT(found == wanted && signbit(found) == signbit(wanted));
        }
    }
}
