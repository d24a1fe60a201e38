/* The quality of compact moments. Every backend gives the same bits, so the CPU speaks for all.
 * `make tracking` shows the figures. */
#include <stdio.h>
#include <stdlib.h>

#include "support/tracking.h"

static void expect_tracking(double beta2, enum disturbance disturbance, const char *name) {
    const struct tracking_errors errors = track(beta2, disturbance, 1);
    if (getenv("SHOW_TRACKING"))
        printf("beta2 %-5g %-7s  bf16 %.3f  8-bit %.3f  with AMSGrad: bf16 %.3f  8-bit %.3f\n",
               beta2, name, errors.of_bf16[0], errors.of_8bit[0], errors.of_bf16[1],
               errors.of_8bit[1]);
    for (int amsgrad = 0; amsgrad < 2; amsgrad++) {
        set_scene("AMSGrad %d", amsgrad);
        NEAR(errors.of_bf16[amsgrad], 0, 0.04);
        NEAR(errors.of_8bit[amsgrad], 0, 0.10);
    }
}

Test(tracking, slow_second_moment) {
    expect_tracking(0.999, STEADY, "steady");
}

Test(tracking, slow_second_moment_after_a_drop) {
    expect_tracking(0.999, DROP, "drop");
}

Test(tracking, fast_second_moment) {
    expect_tracking(0.95, STEADY, "steady");
}

Test(tracking, fast_second_moment_after_a_drop) {
    expect_tracking(0.95, DROP, "drop");
}

Test(tracking, an_outlier_does_not_stall_its_block) {
    expect_tracking(0.95, OUTLIER, "outlier");
}
