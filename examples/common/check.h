/* An example has nothing to recover to, so any failure ends it with a message. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <optim.h>

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Fails with the library's message unless the status is OPTIM_OK. */
void check(optim_status status);

/* Zeroed memory, never NULL. Release it with free(). */
void *allocate(int64_t count, size_t element_size);

#endif
