/* All that a caller can choose about a step, under the names that docs/support.md uses. */
#ifndef COMBINATIONS_CHOICES_H
#define COMBINATIONS_CHOICES_H

#include "support/expect.h"

enum axis {
    /* The route. */
    CALL,
    STATE,
    SPARSITY,
    GRADIENT,
    WIDTH,
    /* The formats, each as its enum's value less 1. */
    WEIGHT_TYPE,
    GRAD_TYPE,
    MASTER,
    MOMENT1,
    MOMENT2,
    /* The rule. */
    AMSGRAD,
    DECAY,
    MAXIMIZE,
    EPS_FIRST,
    UNCORRECTED,
    NO_BETA1,
    LR_SCALE,
    /* The step options. */
    SKIP,
    MULTIPLIER,
    ZERO_GRAD,
    CLIP,
    CHECK_FINITE,
    OWN_SCALE,
    MANAGED_SCALE,
    /* These are in no set. */
    TENSOR_CLIP,
    AVERAGE,
    OFFLOAD,
    /* It is the one that the tests are linked with. */
    BACKEND,
    AXES
};

enum call { DENSE_CALL, SPARSE_CALL, MULTI_CALL, FUSED_CALL, STEP_CALL, PHASE_CALLS, LINEAR_CALL };
enum { CALLERS_STATE, LIBRARYS_STATE };
enum { WHOLE_GRADIENT, LISTED_ROWS };
enum { WHOLE_BLOCKS, ODD_WIDTH };
enum { NO_DECAY, COUPLED_DECAY, DECOUPLED_DECAY, CAUTIOUS_DECAY };
enum { UNCHOSEN = -1 };

struct choice {
    int of[AXES];
};

int value_count(enum axis axis);

const char *name_of_value(enum axis axis, int value);

/* The values from `first` to `last` that the table of calls shows. The list ends with AXES. */
struct feature {
    enum axis axis;
    int first, last;
    bool starts_row;
};
extern const struct feature features[];

/* Only the backend is chosen. */
struct choice open_choice(void);

/* False if the call has no argument for one of the chosen values. */
bool can_be_asked(const struct choice *choice);

/* The text lasts until the next call. */
const char *describe(const struct choice *choice);

#endif
