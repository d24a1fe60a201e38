/* A few steps whose outcome is known. */
#ifndef TOOLS_SELF_CHECK_H
#define TOOLS_SELF_CHECK_H

#include <optim.h>

/* Gives NULL if the context's device reaches the known answer, with the bits of the portable CPU
 * code. Otherwise it says what went wrong, in a text that lasts until the next call. */
const char *self_check(optim_context *context);

#endif
