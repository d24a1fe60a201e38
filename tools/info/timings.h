/* Steps in the usual formats, timed beside a copy on the same device. */
#ifndef TOOLS_TIMINGS_H
#define TOOLS_TIMINGS_H

#include <optim.h>

/* Prints a table after `name`. Gives NULL, or else why it failed. */
const char *print_timings(optim_context *context, const char *name, bool is_quick);

#endif
