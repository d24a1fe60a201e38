/* The caller's collectives, with failures as statuses, and the exchanges that are made of them. */
#ifndef DIST_LINK_H
#define DIST_LINK_H

#include "base/backend.h"

struct link {
    optim_collectives collectives;
    void *handle;
    int32_t rank, size;
    bool is_open;
    size_t message_bytes; /* the most in one message */
    /* Each has an entry for every rank. Fill in the first two, and then start or trade. */
    optim_message *sends, *receives;
    optim_message *round_sends, *round_receives;
};

optim_status open_link(struct link *link, const optim_collectives *collectives);
void close_link(struct link *link);

/* A failure closes the link, and all of these fail from then on. */

optim_status take_maximum(struct link *link, int64_t *values, size_t count);

/* No message may be longer than message_bytes. This rank's own entries are ignored. */
optim_status start_exchange(struct link *link, int32_t lane);
optim_status finish_exchange(struct link *link, int32_t lane);

/* The rest take messages of any length, and wait. No lane may be in use. */

optim_status trade(struct link *link);
optim_status pass_message(struct link *link, int32_t from, int32_t to, optim_message message);

/* Memory in units, of which rank r has [starts[r], starts[r + 1]). Without `starts` it has one. */
struct runs {
    void *memory;
    const int64_t *starts;
    size_t unit_bytes;
};

/* Fills in the other ranks' runs, and gives them this rank's. */
optim_status gather_runs(struct link *link, struct runs runs);

/* Gives each rank, this one too, its run of `out`, and takes its run of `in` from it. */
optim_status deal_runs(struct link *link, struct runs out, struct runs in);

/* Fills in this rank's run from rank 0's memory. */
optim_status scatter_runs(struct link *link, struct runs runs);

#endif
