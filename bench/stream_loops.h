/* Loops with a step's memory traffic and no arithmetic: each stores back what it has loaded. */
#ifndef BENCH_STREAM_LOOPS_H
#define BENCH_STREAM_LOOPS_H

#include "shares.h"

/* The argument of a stream loop. */
struct prefetch {
    int bytes_ahead; /* 0: leave it to the hardware */
    int cache_level; /* 1 or 2 */
};

struct stream_loop {
    int vector_bits;
    share_loop *run;
};

enum { MAX_STREAM_LOOPS = 2 };

/* Lists the loops on this CPU's widest vectors, and returns their number. */
int list_stream_loops(struct stream_loop loops[MAX_STREAM_LOOPS]);

#endif
