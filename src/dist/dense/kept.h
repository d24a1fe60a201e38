/* This rank's shard of the averaged gradients, kept from measuring them until their update. */
#ifndef DIST_DENSE_KEPT_H
#define DIST_DENSE_KEPT_H

#include "core/plan.h"

/* Of one tensor. */
struct kept {
    enum { HOLDS_NOTHING, HOLDS_DENSE, HOLDS_ROWS } holds; /* from an optim_measure */
    uint64_t fingerprint;                                  /* on the CPU: of the gradient then */
    struct allocation dense, rows;
    int64_t room;                    /* the entries that `rows` is laid out for */
    int64_t row_count, most_updated; /* on the CPU: those averaged here, and on all ranks */
};

/* Zeroed, it is empty. */
struct kept_table {
    struct allocation by_slot;
    int32_t slot_count;
    int64_t next_id; /* the plan's, when its slots were these */
    size_t dense_bytes;
};

static inline struct kept *kept_of(const struct kept_table *table, int32_t slot) {
    return (struct kept *)table->by_slot.memory + slot;
}

/* Starts afresh if slots may have moved. */
optim_status follow_slots(struct plan *plan, struct kept_table *table);
void release_dense_averages(struct plan *plan, struct kept_table *table);
void release_kept(struct plan *plan, struct kept_table *table);

/* The rest concern the plan's work. */

optim_status reserve_dense_averages(struct plan *plan, struct kept_table *table);
void note_averages(const struct plan *plan, const struct kept_table *table);
void forget_averages(const struct plan *plan, const struct kept_table *table);

/* Whether all are there, and as far as this rank can tell, are still those of the gradients. */
bool holds_averages(const struct plan *plan, const struct kept_table *table);

#endif
