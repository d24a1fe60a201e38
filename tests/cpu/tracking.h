/* How well compact formats follow f32, on gradients whose scales differ from element to element. */
#ifndef CPU_TRACKING_H
#define CPU_TRACKING_H

#include "support/routes.h"

enum { DISTURBED_STEP = 1000 };

struct course {
    double beta1, beta2;
    bool amsgrad;
    optim_format moment1, moment2;
    int updates, window;

    /* What happens at DISTURBED_STEP. */
    double fall;         /* of the gradients' scales, if not 0 */
    bool only_half_fall; /* a random half of them */
    double outlier;      /* if not 0, one gradient of each block, whose element is not judged */
    double later_beta2;  /* if not 0 */

    /* With a period, there is a gradient only at every so-manyth step, for all rows. */
    optim_sparsity sparsity;
    int period;
};

/* An error is the distance between the weights' movement over a window of updates and that with
 * f32 moments, over the length of the latter. */
struct errors {
    double after_disturbance; /* in the window that follows DISTURBED_STEP */
    double worst;             /* of all the others */
    double last;
};

struct errors track(struct course course);

#endif
