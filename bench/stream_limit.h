/* The stream limit: how fast a step's reads and writes can go with no arithmetic between them. */
#ifndef BENCH_STREAM_LIMIT_H
#define BENCH_STREAM_LIMIT_H

#include "model.h"
#include "turns.h"

/* Has the contenders take turns with the best stream loops on the model's own buffers and threads,
 * and reports them all as rows of a timing table. Returns the first one's share of the limit. */
double race_stream_limit(const struct model *model, const struct contender *contenders, int count,
                         struct schedule schedule);

#endif
