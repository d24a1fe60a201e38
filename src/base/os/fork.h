/* Noticing a fork, after which a process has lost its other threads. */
#ifndef BASE_OS_FORK_H
#define BASE_OS_FORK_H

#include <stdbool.h>

/* Whether this process comes from a fork that was made after the library had been loaded. */
bool is_forked_child(void);

#endif
