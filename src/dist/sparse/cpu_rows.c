/* On the CPU, each rank sums its own repeats, and sends every row only to the rank that keeps it.
 */
#include <string.h>

#include "core/step/work.h"
#include "dist/sparse/rows.h"

/* Distinct rows that one rank has of one table. */
struct tally {
    int64_t for_receiver, in_all;
};

/* Those of one table. The next rank's is `stride` further. */
struct tallies {
    struct tally *sent, *received;
    int64_t stride;
};

static size_t tallies_in_call(const struct sharder *sharder) {
    return (size_t)work_of(sharder->opt)->sparse_count * (size_t)sharder->comm.size;
}

static struct tallies tallies_of(const struct sharder *sharder, const struct sparse_item *own) {
    const struct work_list *work = work_of(sharder->opt);
    struct tally *sent = (struct tally *)sharder->table_scratch.memory + (own - work->sparse);
    return (struct tallies){sent, sent + tallies_in_call(sharder), work->sparse_count};
}

static optim_status get_ready(struct sharder *sharder) {
    return heap_grow(heap_of(sharder->opt), 2 * tallies_in_call(sharder) * sizeof(struct tally),
                     &sharder->table_scratch);
}

static void tally_table(const struct sharder *sharder, const struct sparse_item *own) {
    const struct tallies tallies = tallies_of(sharder, own);
    const int64_t width = table_of(sharder, own)->row_width;
    int64_t entry = 0, distinct = 0;
    for (int32_t rank = 0; rank < sharder->comm.size; rank++) {
        const struct shard shard = shard_of(sharder->opt, own->slot, rank);
        const uint64_t end = (uint64_t)((shard.first + shard.count) / width);
        const int64_t before = distinct;
        for (; entry < own->count && own->sorted[entry].key < end; entry++)
            distinct += leads_row(own, entry);
        tallies.sent[rank * tallies.stride].for_receiver = distinct - before;
    }
    for (int32_t rank = 0; rank < sharder->comm.size; rank++)
        tallies.sent[rank * tallies.stride].in_all = distinct;
}

static void add_up_tallies(const struct sharder *sharder, const struct sparse_item *own) {
    const struct tallies tallies = tallies_of(sharder, own);
    const struct device_tensor global = unsharded_tensor(sharder->opt, own->slot);
    struct grad_shard *shard = grad_shard_of(&sharder->grad_shards, own->slot);
    int64_t listed = shard->room = 0;
    for (int32_t rank = 0; rank < sharder->comm.size; rank++) {
        shard->room += tallies.received[rank * tallies.stride].for_receiver;
        listed += tallies.received[rank * tallies.stride].in_all;
    }
    shard->most_updated = is_lazy(&global) ? lesser(listed, row_count_of(&global)) : 0;
}

/* What a table keeps. Its rows count from the start of the shard. */
struct averaged {
    struct row_list list;
    struct keyed *sort_scratch;
    size_t bytes;
};

static struct averaged averaged_in(const struct sharder *sharder, const struct sparse_item *own,
                                   char *memory) {
    const int64_t room = grad_shard_of(&sharder->grad_shards, own->slot)->room;
    struct bump_allocator bump = {.memory = memory};
    struct averaged averaged = {
        .list = allocate_rows(&bump, room, averaged_row_bytes(table_of(sharder, own)))};
    averaged.sort_scratch = bump_allocate(&bump, 2 * room, sizeof(struct keyed));
    averaged.bytes = bump.used;
    return averaged;
}

static struct averaged averaged_of(const struct sharder *sharder, const struct sparse_item *own) {
    return averaged_in(sharder, own, grad_shard_of(&sharder->grad_shards, own->slot)->rows.memory);
}

/* The next two are laid out in the scratch that all tables share, and are never used at once. */

struct exchange {
    struct row_list outgoing, incoming;
    const char **addends;
    int64_t *addend_starts;
};

static struct exchange exchange_in(const struct sharder *sharder, const struct sparse_item *own,
                                   struct bump_allocator *bump) {
    const size_t row_bytes = averaged_row_bytes(table_of(sharder, own));
    const int64_t arriving = grad_shard_of(&sharder->grad_shards, own->slot)->room;
    const int64_t most = own->count > arriving ? own->count : arriving;
    struct exchange exchange;
    exchange.outgoing = allocate_rows(bump, tallies_of(sharder, own).sent->in_all, row_bytes);
    exchange.incoming = allocate_rows(bump, arriving, row_bytes);
    exchange.addends = bump_allocate(bump, most, sizeof *exchange.addends);
    exchange.addend_starts = bump_allocate(bump, most + 1, sizeof *exchange.addend_starts);
    return exchange;
}

static struct row_list updated_in(const struct sharder *sharder, const struct sparse_item *own,
                                  struct bump_allocator *bump) {
    return allocate_rows(bump, grad_shard_of(&sharder->grad_shards, own->slot)->most_updated,
                         weight_row_bytes(table_of(sharder, own)));
}

static optim_status make_room(struct sharder *sharder) {
    optim_optimizer *opt = sharder->opt;
    FOR_EACH_TABLE (opt, own) {
        struct grad_shard *shard = grad_shard_of(&sharder->grad_shards, own->slot);
        struct bump_allocator exchanged = {0}, updated = {0};
        add_up_tallies(sharder, own);
        exchange_in(sharder, own, &exchanged);
        updated_in(sharder, own, &updated);
        TRY(reserve_chunks(opt, chunks_in(shard->room * table_of(sharder, own)->row_width)));
        TRY(reserve_amply(opt, averaged_in(sharder, own, NULL).bytes, &shard->rows));
        TRY(reserve_amply(opt, exchanged.used > updated.used ? exchanged.used : updated.used,
                          &sharder->row_scratch));
    }
    return OPTIM_OK;
}

static optim_status reserve(struct sharder *sharder) {
    const struct tallies all = tallies_of(sharder, work_of(sharder->opt)->sparse);
    const size_t rank_bytes = (size_t)all.stride * sizeof(struct tally);
    FOR_EACH_TABLE (sharder->opt, own)
        tally_table(sharder, own);
    TRY(all_to_all(&sharder->comm, (struct partition){all.sent, NULL, rank_bytes},
                   (struct partition){all.received, NULL, rank_bytes}));
    return all_reduce_status(ranks_of(sharder->opt), make_room(sharder));
}

/* Sums the entries of each row in their order, and returns the number of rows. */
static int64_t merge(const struct sharder *sharder, const struct exchange *exchange,
                     const struct sparse_item *entries, int32_t divisor, struct row_list merged) {
    const struct device *device = device_of(sharder->opt);
    const struct device_tensor *tensor = table_of(sharder, entries);
    int64_t count = 0;
    for (int64_t entry = 0; entry < entries->count; entry++) {
        exchange->addends[entry] = values_of(entries, tensor, entry, 0);
        if (leads_row(entries, entry)) {
            merged.rows[count] = (int64_t)entries->sorted[entry].key;
            exchange->addend_starts[count++] = entry;
        }
    }
    exchange->addend_starts[count] = entries->count;
    device->backend->average(device, &(struct averages){.values = merged.values,
                                                        .grads = exchange->addends,
                                                        .starts = exchange->addend_starts,
                                                        .count = count,
                                                        .width = tensor->row_width,
                                                        .dtype = entries->grad_dtype,
                                                        .divisor = divisor});
    return count;
}

static void starts_from(const struct tally *tallies, int64_t stride, int32_t ranks,
                        int64_t *starts) {
    starts[0] = 0;
    for (int64_t rank = 0; rank < ranks; rank++)
        starts[rank + 1] = starts[rank] + tallies[rank * stride].for_receiver;
}

static optim_status average(struct sharder *sharder, const struct sparse_item *own) {
    struct communicator *comm = &sharder->comm;
    struct grad_shard *shard = grad_shard_of(&sharder->grad_shards, own->slot);
    const struct tallies tallies = tallies_of(sharder, own);
    const struct averaged averaged = averaged_of(sharder, own);
    const struct exchange exchange =
        exchange_in(sharder, own, &(struct bump_allocator){.memory = sharder->row_scratch.memory});
    const size_t row_bytes = averaged_row_bytes(table_of(sharder, own));
    int64_t *out = sharder->starts, *in = sharder->other_starts;
    merge(sharder, &exchange, own, 1, exchange.outgoing);
    starts_from(tallies.sent, tallies.stride, comm->size, out);
    starts_from(tallies.received, tallies.stride, comm->size, in);
    TRY(all_to_all(comm, (struct partition){exchange.outgoing.rows, out, sizeof(int64_t)},
                   (struct partition){exchange.incoming.rows, in, sizeof(int64_t)}));
    TRY(all_to_all(comm, (struct partition){exchange.outgoing.values, out, row_bytes},
                   (struct partition){exchange.incoming.values, in, row_bytes}));

    const int64_t first = shard_first_row(sharder, own);
    for (int64_t i = 0; i < shard->room; i++)
        exchange.incoming.rows[i] -= first;
    /* The sort is stable, so each row's entries stay in rank order. */
    list_rows(&sharder->list, sharder->opt,
              summed_rows(sharder, own, exchange.incoming, shard->room, averaged.sort_scratch));
    TRY(begin_work(sharder->opt, &sharder->list.work));
    shard->row_count = merge(sharder, &exchange, &sharder->list.rows, comm->size, averaged.list);
    return OPTIM_OK;
}

static struct sparse_item averaged_rows(const struct sharder *sharder,
                                        const struct sparse_item *own) {
    const struct averaged averaged = averaged_of(sharder, own);
    return summed_rows(sharder, own, averaged.list,
                       grad_shard_of(&sharder->grad_shards, own->slot)->row_count,
                       averaged.sort_scratch);
}

static optim_status gather_updated(struct sharder *sharder, const struct sparse_item *own) {
    struct communicator *comm = &sharder->comm;
    const size_t row_bytes = weight_row_bytes(table_of(sharder, own));
    const struct row_list updated =
        updated_in(sharder, own, &(struct bump_allocator){.memory = sharder->row_scratch.memory});
    char *weights = host_tensor_at(sharder->opt, own->slot)->global.weights;
    int64_t *starts = sharder->starts;
    starts[0] = 0;
    starts[comm->rank + 1] = grad_shard_of(&sharder->grad_shards, own->slot)->row_count;
    TRY(all_gather(comm, (struct partition){starts + 1, NULL, sizeof *starts}));
    for (int32_t rank = 0; rank < comm->size; rank++)
        starts[rank + 1] += starts[rank];

    const int64_t first = shard_first_row(sharder, own),
                  *rows = averaged_of(sharder, own).list.rows;
    const int64_t own_start = starts[comm->rank], own_end = starts[comm->rank + 1];
    for (int64_t i = own_start; i < own_end; i++) {
        updated.rows[i] = first + rows[i - own_start];
        memcpy(updated.values + (size_t)i * row_bytes,
               weights + (size_t)updated.rows[i] * row_bytes, row_bytes);
    }
    TRY(all_gather(comm, (struct partition){updated.rows, starts, sizeof *updated.rows}));
    TRY(all_gather(comm, (struct partition){updated.values, starts, row_bytes}));
    for (int64_t i = 0; i < starts[comm->size]; i++)
        if (i < own_start || i >= own_end)
            memcpy(weights + (size_t)updated.rows[i] * row_bytes,
                   updated.values + (size_t)i * row_bytes, row_bytes);
    return OPTIM_OK;
}

const struct row_ops cpu_rows = {get_ready, reserve, average, averaged_rows, gather_updated};
