/* The sparse gradients of a call. The rank that keeps a row's state averages and updates it, and
 * sends the new weights to all: for a lazy table, of the listed rows alone. */
#ifndef DIST_SPARSE_ROWS_H
#define DIST_SPARSE_ROWS_H

#include "dist/sharder.h"

/* How rows travel. A call goes through these in this order, but leaves out `reserve` and `average`
 * if it reuses the averages. `own` is one of the optimizer's work, whose rows have been sorted. */
struct row_ops {
    /* It involves no other rank, and sets `must_wait`. */
    optim_status (*get_ready)(struct sharder *sharder);
    /* Learns what will arrive and makes room for it, on all ranks or on none. */
    optim_status (*reserve)(struct sharder *sharder);
    optim_status (*average)(struct sharder *sharder, const struct sparse_item *own);
    /* What this rank's shard is to be measured and updated with. */
    struct sparse_item (*averaged)(const struct sharder *sharder, const struct sparse_item *own);
    /* For a lazy table. */
    optim_status (*gather_updated)(struct sharder *sharder, const struct sparse_item *own);
};

extern const struct row_ops cpu_rows, gpu_rows;

#define FOR_EACH_TABLE(opt, own)                                                                   \
    for (const struct sparse_item *(own) = work_of(opt)->sparse;                                   \
         (own) < work_of(opt)->sparse + work_of(opt)->sparse_count; (own)++)

struct row_list {
    int64_t *rows;
    char *values;
};

static inline struct row_list allocate_rows(struct bump_allocator *bump, int64_t count,
                                            size_t row_bytes) {
    int64_t *rows = bump_allocate(bump, count, sizeof *rows);
    return (struct row_list){rows, bump_allocate(bump, count, row_bytes)};
}

static inline const struct device_tensor *table_of(const struct sharder *sharder,
                                                   const struct sparse_item *own) {
    return tensor_at(sharder->opt, own->slot);
}

static inline int64_t shard_first_row(const struct sharder *sharder,
                                      const struct sparse_item *own) {
    return host_tensor_at(sharder->opt, own->slot)->global.shard_first /
           table_of(sharder, own)->row_width;
}

static inline size_t averaged_row_bytes(const struct device_tensor *tensor) {
    return averaged_bytes(tensor, tensor->row_width);
}

static inline size_t weight_row_bytes(const struct device_tensor *tensor) {
    return (size_t)(tensor->row_width * element_bytes(tensor->layout, WEIGHTS));
}

/* Rows for this rank's shard, with sums or averages for values. */
static inline struct sparse_item summed_rows(const struct sharder *sharder,
                                             const struct sparse_item *own, struct row_list list,
                                             int64_t count, struct keyed *sort_scratch) {
    return (struct sparse_item){.indices = list.rows,
                                .values = list.values,
                                .scratch = sort_scratch,
                                .count = count,
                                .row_count = row_count_of(table_of(sharder, own)),
                                .slot = own->slot,
                                .grad_dtype = working_dtype(table_of(sharder, own)->layout)};
}

#endif
