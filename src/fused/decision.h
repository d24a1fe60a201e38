/* What a step decides once for all of its tensors. */
#ifndef FUSED_DECISION_H
#define FUSED_DECISION_H

#include "fused/shared.h"

/* Pointers are into the memory of the device that runs the step. */
struct step_settings {
    const int32_t *skip;
};

struct decision {
    double grad_factor;
    bool skip;
};

SHARED struct decision decide(const struct step_settings *settings) {
    struct decision decision;
    decision.grad_factor = 1;
    decision.skip = settings->skip && *settings->skip != 0;
    return decision;
}

#endif
