/* Copies within the device's memory. A GPU does many in one launch, and the CPU each at once. */
#ifndef DIST_DENSE_COPIES_H
#define DIST_DENSE_COPIES_H

#include "backend.h"

/* About as many as one launch takes. */
enum { COPIES_AT_ONCE = 144 };

struct copies {
    const struct device *device;
    optim_status status; /* the first failure since the last flush */
    int32_t count;
    struct copy waiting[COPIES_AT_ONCE];
};

/* Those between two flushes must not depend on each other. */
void add_copy(struct copies *copies, struct copy copy);
optim_status flush_copies(struct copies *copies);

#endif
