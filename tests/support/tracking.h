/* How well small moments follow f32, on gradients whose scales differ from element to element. */
#ifndef SUPPORT_TRACKING_H
#define SUPPORT_TRACKING_H

#include "support/routes.h"

enum disturbance {
    STEADY,
    DROP,   /* at step 1000, a random half of the scales fall tenfold */
    OUTLIER /* at step 1000, one gradient in each block is 1e6; those elements are not judged */
};

/* For bf16 and 8-bit moments, without AMSGrad and with it: the distance between the weights'
 * movement over steps 3501 to 4000 and that of f32 moments, over the length of the latter. */
struct tracking_errors {
    double of_bf16[2], of_8bit[2];
};

struct tracking_errors track(double beta2, enum disturbance disturbance, uint64_t seed);

#endif
