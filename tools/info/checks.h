/* What optim-info does on each device. */
#ifndef TOOLS_CHECKS_H
#define TOOLS_CHECKS_H

#include <optim.h>

/* Whether the context's device reaches a known answer, and has the bits of the portable CPU code in
 * every trial. It prints the verdict after `label`, and the first few failures. A quick check runs
 * the same trials on fewer values. */
bool self_check(optim_context *context, const char *label, bool is_quick);

/* Times steps in the usual formats beside a copy, and prints a table after `name`. Gives NULL, or
 * else why it failed. */
const char *print_timings(optim_context *context, const char *name, bool is_quick);

#endif
