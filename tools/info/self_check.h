/* Trials that between them run every kernel of a GPU. */
#ifndef TOOLS_SELF_CHECK_H
#define TOOLS_SELF_CHECK_H

#include <optim.h>

/* Whether the context's device reaches a known answer, and has the bits of the portable CPU code in
 * every trial. It prints the verdict after `label`, and the first few failures. A quick check runs
 * the same trials on fewer values. */
bool self_check(optim_context *context, const char *label, bool is_quick);

#endif
