/* The sparse gradients of a call. They go through these functions in this order.
 *
 * Each rank sums its own repeats and sends every row to the rank that keeps its state. That rank
 * averages and updates, and sends the new weights to all: for a lazy table, of those rows alone. */
#ifndef DIST_ROWS_H
#define DIST_ROWS_H

#include "dist/sharder.h"

/* It involves no other rank. This rank's own rows have been sorted. */
optim_status reserve_tables(struct sharder *sharder);

/* Learns what will arrive and makes room for it, on all ranks or on none. */
optim_status reserve_rows(struct sharder *sharder);

/* From here on, only the communicator can fail. */
optim_status average_rows(struct sharder *sharder);
optim_status measure_rows(struct sharder *sharder, optim_measurement *sum);
optim_status update_rows(struct sharder *sharder, const optim_measurement *measurement);

#endif
