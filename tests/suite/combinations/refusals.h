/* All that the library must refuse. The tests hold it to this, and docs/support.md is made from it.
 */
#ifndef COMBINATIONS_REFUSALS_H
#define COMBINATIONS_REFUSALS_H

#include "suite/combinations/choices.h"

struct refusal {
    const char *in_prose;
    unsigned when[AXES]; /* every axis that is named has one of these values, a bit for each */
    optim_status status;
    const char *words; /* of the message */
};

/* The list ends with one that is all zero. Neighbours with the same prose are one refusal. */
extern const struct refusal refusals[];

/* An axis that is not chosen yet has none of the values. */
bool applies(const struct refusal *refusal, const struct choice *choice);
int reasons_against(const struct choice *choice);

/* What the table of calls says of a choice that is not complete: "yes", "no", or "-" if the call
 * has no argument for it. */
const char *support_for(const struct choice *partial);

#endif
