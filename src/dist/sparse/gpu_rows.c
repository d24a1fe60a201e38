/* A GPU's host does not know which rows are listed, and so cannot size messages by who keeps them.
 * Every rank sums its own repeats and sends all its rows to all, padded to one length. */
#include <inttypes.h>

#include "dist/sparse/rows.h"

/* What a table keeps: `each` entries from every rank. */
struct gathered {
    struct row_list list;
    struct keyed *sort_scratch;
    int64_t each, count;
    size_t bytes;
};

static struct gathered gathered_in(const struct sharder *sharder, const struct sparse_item *own,
                                   char *memory) {
    const struct device_tensor *tensor = table_of(sharder, own);
    struct bump_allocator bump = {.memory = memory};
    struct gathered all = {.count = grad_shard_of(&sharder->grad_shards, own->slot)->room};
    all.each = all.count / sharder->comm.size;
    all.list = allocate_rows(&bump, all.count, averaged_row_bytes(tensor));
    all.sort_scratch =
        bump_allocate(&bump, 1,
                      2 * (size_t)all.count * sizeof(struct keyed) +
                          device_of(sharder->opt)->backend->row_sum_bytes(all.count, tensor));
    all.bytes = bump.used;
    return all;
}

static struct gathered gathered_of(const struct sharder *sharder, const struct sparse_item *own) {
    return gathered_in(sharder, own, grad_shard_of(&sharder->grad_shards, own->slot)->rows.memory);
}

/* Updated rows take two exchanges, so for a small table all its weights are less to send. */
static size_t updated_bytes(const struct sharder *sharder, const struct sparse_item *own) {
    const struct device_tensor *tensor = table_of(sharder, own);
    const int64_t count = grad_shard_of(&sharder->grad_shards, own->slot)->room;
    return is_lazy(tensor) && 2 * count < own->row_count ? (size_t)count * weight_row_bytes(tensor)
                                                         : 0;
}

static optim_status make_room(struct sharder *sharder, const struct sparse_item *own,
                              int64_t each) {
    optim_optimizer *opt = sharder->opt;
    struct grad_shard *shard = grad_shard_of(&sharder->grad_shards, own->slot);
    const int64_t width = table_of(sharder, own)->row_width;
    if (each * width > (int64_t)INT32_MAX * CHUNK_ELEMENTS / sharder->comm.size)
        return about_tensor(opt, own->slot,
                            FAIL(OPTIM_ERROR_INVALID,
                                 "%" PRId64 " rows from every rank hold more than 2^44 elements",
                                 each));
    shard->room = each * sharder->comm.size;
    TRY(reserve_chunks(opt, chunks_in(shard->room * width)));
    TRY(reserve_amply(opt, gathered_in(sharder, own, NULL).bytes, &shard->rows));
    return reserve_amply(opt, 2 * updated_bytes(sharder, own), &sharder->row_scratch);
}

static int64_t max_rows_of(const struct sharder *sharder, const struct sparse_item *own) {
    return host_tensor_at(sharder->opt, own->slot)->max_rows;
}

static optim_status get_ready(struct sharder *sharder) {
    FOR_EACH_TABLE (sharder->opt, own) {
        if (max_rows_of(sharder, own) > 0)
            TRY(make_room(sharder, own, max_rows_of(sharder, own)));
        else
            sharder->must_wait = !sharder->reuses;
    }
    return heap_grow(heap_of(sharder->opt),
                     (size_t)work_of(sharder->opt)->sparse_count * sizeof(int64_t),
                     &sharder->table_scratch);
}

static optim_status reserve(struct sharder *sharder) {
    const struct work_list *work = work_of(sharder->opt);
    int64_t *counts = sharder->table_scratch.memory;
    optim_status status = OPTIM_OK;
    if (!sharder->must_wait)
        return OPTIM_OK;
    for (int32_t i = 0; i < work->sparse_count; i++)
        counts[i] = work->sparse[i].count;
    TRY(all_reduce_maximum(&sharder->comm, counts, (size_t)work->sparse_count));
    for (int32_t i = 0; status == OPTIM_OK && i < work->sparse_count; i++)
        if (max_rows_of(sharder, &work->sparse[i]) == 0)
            status = make_room(sharder, &work->sparse[i], counts[i]);
    return all_reduce_status(ranks_of(sharder->opt), status);
}

static optim_status average(struct sharder *sharder, const struct sparse_item *own) {
    struct communicator *comm = &sharder->comm;
    const struct device_tensor *tensor = table_of(sharder, own);
    const struct gathered all = gathered_of(sharder, own);
    const size_t value_bytes = (size_t)all.each * averaged_row_bytes(tensor);
    if (all.count == 0)
        return OPTIM_OK;
    TRY(gpu_of(sharder)->merge_rows(device_of(sharder->opt), own, tensor->row_width, all.each,
                                    all.list.rows + comm->rank * all.each,
                                    all.list.values + (size_t)comm->rank * value_bytes));
    TRY(all_gather(comm,
                   (struct partition){all.list.rows, NULL, (size_t)all.each * sizeof(int64_t)}));
    return all_gather(comm, (struct partition){all.list.values, NULL, value_bytes});
}

/* The sort is stable, so each row's entries stay in rank order. */
static struct sparse_item averaged_rows(const struct sharder *sharder,
                                        const struct sparse_item *own) {
    const struct gathered all = gathered_of(sharder, own);
    struct sparse_item item = summed_rows(sharder, own, all.list, all.count, all.sort_scratch);
    item.ranks = sharder->comm.size;
    item.first_row = shard_first_row(sharder, own);
    return item;
}

static optim_status move_rows(const struct sharder *sharder, const struct sparse_item *own,
                              struct row_move move) {
    const struct gathered all = gathered_of(sharder, own);
    move.rows = all.list.rows;
    move.weights = host_tensor_at(sharder->opt, own->slot)->global.weights;
    move.each = all.each;
    move.row_bytes = (int64_t)weight_row_bytes(table_of(sharder, own));
    move.shard_first = shard_first_row(sharder, own);
    move.shard_end = move.shard_first + row_count_of(table_of(sharder, own));
    move.row_count = own->row_count;
    move.ranks = sharder->comm.size;
    return gpu_of(sharder)->move_rows(device_of(sharder->opt), &move);
}

/* Each rank collects the new weights of the rows that it listed, and passes them on to all. */
static optim_status gather_updated(struct sharder *sharder, const struct sparse_item *own) {
    struct communicator *comm = &sharder->comm;
    const size_t bytes = updated_bytes(sharder, own), each = bytes / (size_t)comm->size;
    if (grad_shard_of(&sharder->grad_shards, own->slot)->room == 0)
        return OPTIM_OK;
    if (bytes == 0)
        return gather_tensor(sharder, own->slot);
    char *out = sharder->row_scratch.memory, *in = out + bytes;
    TRY(move_rows(sharder, own, (struct row_move){.kind = OFFER, .to = out}));
    TRY(all_to_all(comm, (struct partition){out, NULL, each}, (struct partition){in, NULL, each}));
    TRY(move_rows(
        sharder, own,
        (struct row_move){.kind = PICK, .from = in, .to = out + (size_t)comm->rank * each}));
    TRY(all_gather(comm, (struct partition){out, NULL, each}));
    return move_rows(sharder, own, (struct row_move){.kind = PLACE, .from = out});
}

const struct row_ops gpu_rows = {get_ready, reserve, average, averaged_rows, gather_updated};
