#include "dist/rows.h"

#include <string.h>

#include "base/check.h"
#include "core/work.h"
#include "dist/weights.h"

/* Distinct rows that one rank has of one table. */
struct tally {
    int64_t for_receiver, in_all;
};

struct row_list {
    int64_t *rows;
    char *values;
};

/* One sparse tensor during a call. */
struct table {
    const struct sparse_item *own;
    int64_t distinct, arriving;
    int64_t most_updated; /* on all ranks */

    /* These last for the call. Rows count from the start of the shard. */
    struct row_list averaged;
    int64_t averaged_count;
    struct keyed *sort_scratch;

    /* These share their memory with those of the other tables. */
    struct row_list outgoing, incoming, updated;
    const char **addends;
    int64_t *addend_starts;
};

struct tables {
    struct table *of;
    struct tally *sent, *received; /* by rank, and then by table */
    int32_t count;
    size_t bytes;
};

static struct tables tables_in(const struct plan *plan, char *memory) {
    struct bump_allocator bump = {.memory = memory};
    struct tables tables = {.count = plan_work(plan)->sparse_count};
    const int64_t tallies = (int64_t)tables.count * plan_ranks(plan)->size;
    tables.of = bump_allocate(&bump, tables.count, sizeof *tables.of);
    tables.sent = bump_allocate(&bump, tallies, sizeof *tables.sent);
    tables.received = bump_allocate(&bump, tallies, sizeof *tables.received);
    tables.bytes = bump.used;
    return tables;
}

static struct tables tables_of(const struct sharder *sharder) {
    return tables_in(sharder->plan, sharder->table_scratch.memory);
}

static const struct device_tensor *tensor_of(const struct sharder *sharder,
                                             const struct table *table) {
    return plan_tensor(sharder->plan, table->own->slot);
}

static int64_t first_row(const struct plan *plan, int32_t slot, int32_t rank) {
    return shard_of(plan, slot, rank).first / plan_tensor(plan, slot)->row_width;
}

static size_t weight_row_bytes(const struct device_tensor *tensor) {
    return (size_t)(tensor->row_width * element_bytes(tensor->layout, WEIGHTS));
}

optim_status reserve_tables(struct sharder *sharder) {
    struct plan *plan = sharder->plan;
    return heap_reserve_on_device(plan_heap(plan), tables_in(plan, NULL).bytes,
                                  &sharder->table_scratch);
}

static void tally_table(const struct plan *plan, const struct tables *tables, int32_t index) {
    const struct sparse_item *own = &plan_work(plan)->sparse[index];
    const int64_t width = plan_tensor(plan, own->slot)->row_width;
    int64_t entry = 0, distinct = 0;
    for (int64_t rank = 0; rank < plan_ranks(plan)->size; rank++) {
        const struct shard shard = shard_of(plan, own->slot, (int32_t)rank);
        const uint64_t end = (uint64_t)((shard.first + shard.count) / width);
        const int64_t before = distinct;
        for (; entry < own->count && own->sorted[entry].key < end; entry++)
            distinct += leads_row(own, entry);
        tables->sent[rank * tables->count + index].for_receiver = distinct - before;
    }
    for (int64_t rank = 0; rank < plan_ranks(plan)->size; rank++)
        tables->sent[rank * tables->count + index].in_all = distinct;
    tables->of[index] = (struct table){.own = own, .distinct = distinct};
}

static void add_up_tallies(const struct plan *plan, const struct tables *tables, int32_t index) {
    struct table *table = &tables->of[index];
    const struct device_tensor global = unsharded_tensor(plan, table->own->slot);
    int64_t listed = 0;
    for (int64_t rank = 0; rank < plan_ranks(plan)->size; rank++) {
        table->arriving += tables->received[rank * tables->count + index].for_receiver;
        listed += tables->received[rank * tables->count + index].in_all;
    }
    table->most_updated = is_lazy(&global) ? lesser(listed, row_count_of(&global)) : 0;
}

static struct row_list allocate_rows(struct bump_allocator *bump, int64_t count, size_t row_bytes) {
    int64_t *rows = bump_allocate(bump, count, sizeof *rows);
    return (struct row_list){rows, bump_allocate(bump, count, row_bytes)};
}

/* Returns where it ends. */
static size_t lay_out_shared(struct table *table, const struct device_tensor *tensor,
                             struct bump_allocator bump) {
    const int64_t most = table->own->count > table->arriving ? table->own->count : table->arriving;
    table->outgoing =
        allocate_rows(&bump, table->distinct, averaged_bytes(tensor, tensor->row_width));
    table->incoming =
        allocate_rows(&bump, table->arriving, averaged_bytes(tensor, tensor->row_width));
    table->updated = allocate_rows(&bump, table->most_updated, weight_row_bytes(tensor));
    table->addends = bump_allocate(&bump, most, sizeof *table->addends);
    table->addend_starts = bump_allocate(&bump, most + 1, sizeof *table->addend_starts);
    return bump.used;
}

static size_t lay_out(const struct sharder *sharder, const struct tables *tables, char *memory) {
    struct bump_allocator bump = {.memory = memory};
    size_t bytes = 0;
    for (struct table *table = tables->of; table < tables->of + tables->count; table++) {
        const struct device_tensor *tensor = tensor_of(sharder, table);
        table->averaged =
            allocate_rows(&bump, table->arriving, averaged_bytes(tensor, tensor->row_width));
        table->sort_scratch =
            bump_allocate(&bump, 2 * table->arriving, sizeof *table->sort_scratch);
    }
    for (struct table *table = tables->of; table < tables->of + tables->count; table++) {
        const size_t end = lay_out_shared(table, tensor_of(sharder, table), bump);
        bytes = end > bytes ? end : bytes;
    }
    return bytes;
}

static optim_status reserve_scratch(struct sharder *sharder, const struct tables *tables) {
    struct plan *plan = sharder->plan;
    for (const struct table *table = tables->of; table < tables->of + tables->count; table++)
        TRY(plan_reserve_chunks(plan,
                                chunks_in(table->arriving * tensor_of(sharder, table)->row_width)));
    return heap_reserve_on_device(plan_heap(plan), lay_out(sharder, tables, NULL),
                                  &sharder->row_scratch);
}

optim_status reserve_rows(struct sharder *sharder) {
    struct plan *plan = sharder->plan;
    const struct tables tables = tables_of(sharder);
    const size_t tally_bytes = (size_t)tables.count * sizeof(struct tally);
    if (tables.count == 0)
        return OPTIM_OK;
    for (int32_t i = 0; i < tables.count; i++)
        tally_table(plan, &tables, i);
    TRY(all_to_all(&sharder->comm, (struct partition){tables.sent, NULL, tally_bytes},
                   (struct partition){tables.received, NULL, tally_bytes}));
    for (int32_t i = 0; i < tables.count; i++)
        add_up_tallies(plan, &tables, i);
    TRY(all_reduce_status(plan_ranks(plan), reserve_scratch(sharder, &tables)));
    lay_out(sharder, &tables, sharder->row_scratch.memory);
    return OPTIM_OK;
}

/* Sums the entries of each row in their order, and returns the number of rows. */
static int64_t merge(const struct plan *plan, const struct table *table,
                     const struct sparse_item *entries, const struct device_tensor *tensor,
                     int32_t divisor, struct row_list merged) {
    int64_t count = 0;
    for (int64_t entry = 0; entry < entries->count; entry++) {
        table->addends[entry] = values_of(entries, tensor, entry, 0);
        if (leads_row(entries, entry)) {
            merged.rows[count] = (int64_t)entries->sorted[entry].key;
            table->addend_starts[count++] = entry;
        }
    }
    table->addend_starts[count] = entries->count;
    average(plan, (struct averages){.values = merged.values,
                                    .grads = table->addends,
                                    .starts = table->addend_starts,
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

/* Rows of this rank's shard, with sums or averages for values. */
static void list_summed_rows(struct sharder *sharder, const struct table *table,
                             struct row_list list, int64_t count) {
    const struct device_tensor *tensor = tensor_of(sharder, table);
    list_rows(&sharder->list, sharder->plan,
              (struct sparse_item){.indices = list.rows,
                                   .values = list.values,
                                   .scratch = table->sort_scratch,
                                   .count = count,
                                   .row_count = row_count_of(tensor),
                                   .slot = table->own->slot,
                                   .grad_dtype = working_dtype(tensor->layout)});
}

static optim_status average_table(struct sharder *sharder, const struct tables *tables,
                                  int32_t index) {
    const struct plan *plan = sharder->plan;
    struct table *table = &tables->of[index];
    const struct device_tensor *tensor = tensor_of(sharder, table);
    const size_t row_bytes = averaged_bytes(tensor, tensor->row_width);
    int64_t *out = sharder->starts, *in = sharder->other_starts;
    merge(plan, table, table->own, tensor, 1, table->outgoing);
    starts_from(tables->sent + index, tables->count, plan_ranks(plan)->size, out);
    starts_from(tables->received + index, tables->count, plan_ranks(plan)->size, in);
    TRY(all_to_all(&sharder->comm, (struct partition){table->outgoing.rows, out, sizeof(int64_t)},
                   (struct partition){table->incoming.rows, in, sizeof(int64_t)}));
    TRY(all_to_all(&sharder->comm, (struct partition){table->outgoing.values, out, row_bytes},
                   (struct partition){table->incoming.values, in, row_bytes}));

    const int64_t first = first_row(plan, table->own->slot, plan_ranks(plan)->rank);
    for (int64_t i = 0; i < table->arriving; i++)
        table->incoming.rows[i] -= first;
    /* The sort is stable, so each row's entries stay in rank order. */
    list_summed_rows(sharder, table, table->incoming, table->arriving);
    TRY(plan_begin(sharder->plan, &sharder->list.work));
    table->averaged_count =
        merge(plan, table, &sharder->list.rows, tensor, plan_ranks(plan)->size, table->averaged);
    return OPTIM_OK;
}

optim_status average_rows(struct sharder *sharder) {
    const struct tables tables = tables_of(sharder);
    for (int32_t i = 0; i < tables.count; i++)
        TRY(average_table(sharder, &tables, i));
    return OPTIM_OK;
}

optim_status measure_rows(struct sharder *sharder, optim_measurement *sum) {
    const struct tables tables = tables_of(sharder);
    for (int32_t i = 0; i < tables.count; i++) {
        list_summed_rows(sharder, &tables.of[i], tables.of[i].averaged,
                         tables.of[i].averaged_count);
        TRY(measure_list(&sharder->list, sharder->plan, sum));
    }
    return OPTIM_OK;
}

static optim_status gather_updated_rows(struct sharder *sharder, const struct table *table) {
    struct communicator *comm = &sharder->comm;
    const int32_t slot = table->own->slot;
    const size_t row_bytes = weight_row_bytes(tensor_of(sharder, table));
    const struct row_list updated = table->updated;
    char *weights = plan_host_tensor(sharder->plan, slot)->global.weights;
    int64_t *starts = sharder->starts;
    starts[0] = 0;
    starts[comm->rank + 1] = table->averaged_count;
    TRY(all_gather(comm, (struct partition){starts + 1, NULL, sizeof *starts}));
    for (int32_t rank = 0; rank < comm->size; rank++)
        starts[rank + 1] += starts[rank];

    const int64_t first = first_row(sharder->plan, slot, comm->rank);
    const int64_t own_start = starts[comm->rank], own_end = starts[comm->rank + 1];
    for (int64_t i = own_start; i < own_end; i++) {
        updated.rows[i] = first + table->averaged.rows[i - own_start];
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

optim_status update_rows(struct sharder *sharder, const optim_measurement *measurement) {
    const struct tables tables = tables_of(sharder);
    for (int32_t i = 0; i < tables.count; i++) {
        const struct table *table = &tables.of[i];
        list_summed_rows(sharder, table, table->averaged, table->averaged_count);
        TRY(apply_list(&sharder->list, sharder->plan, measurement));
        TRY(is_lazy(tensor_of(sharder, table)) ? gather_updated_rows(sharder, table)
                                               : gather_tensor(sharder, table->own->slot));
    }
    return OPTIM_OK;
}
