/* A model cut into one share a thread, balanced by elements, for the loops that rival liboptim. */
#ifndef BENCH_SHARES_H
#define BENCH_SHARES_H

#include "model.h"

struct shares {
    int threads;
    struct span *spans;
    int *first_span; /* of each share, and then the number of spans */
};

/* Covers the model's first `elements` elements. It lasts until the model is started again. */
struct shares shares_create(const struct model *model, int threads, int64_t elements);
void shares_destroy(struct shares *shares);

typedef void share_loop(const struct span *spans, int count, const void *argument);

/* Calls `loop` on every share, in one parallel region. */
void shares_run(const struct shares *shares, share_loop *loop, const void *argument);

#endif
