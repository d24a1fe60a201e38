/* Holds one step to the long-double reference, within the bounds of docs/support.md. */
#ifndef COMBINATIONS_JUDGE_H
#define COMBINATIONS_JUDGE_H

#include "suite/combinations/subject.h"

/* What is wrong, or NULL. The step is judged from the state stored before it, so errors do not add
 * up. */
const char *fault_in_step(const struct choice *choice, const struct image *before,
                          const struct image *after, const optim_report *report);

#endif
