/* An allocator that counts, hands out dirty memory, and can fail on demand. */
#ifndef SUPPORT_COUNTING_ALLOCATOR_H
#define SUPPORT_COUNTING_ALLOCATOR_H

#include "optim.h"

struct allocations {
    int64_t calls;
    int64_t bytes;        /* held now */
    int64_t failing_call; /* counted from 1; 0 for none */
    int64_t peak;         /* of `bytes` */
};

/* A context on the device under test that allocates through `allocations`. */
optim_status create_counting_context(struct allocations *allocations, optim_context **context);

#endif
