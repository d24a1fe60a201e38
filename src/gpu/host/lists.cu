#include "gpu/host/lists.cuh"

#include <string.h>

namespace gpu {

/* A kept list is its count in a word, and then its tables. For LIST_TABLES this gives its size. */
static size_t kept_offset(int table, size_t count) {
    size_t offset = sizeof(uint64_t);
    for (int before = 0; before < table; before++)
        offset += count * ROW_BYTES[before];
    return offset;
}

template <class Address> static device_list list_from(Address address_of) {
    return {static_cast<void *const *>(address_of(GRADS)),
            static_cast<const struct slice *>(address_of(SLICES)),
            static_cast<const placement *>(address_of(PLACEMENTS))};
}

optim_status reserve_lists(struct heap *heap, size_t tensors, lists *all) {
    for (int table = 0; table < LIST_TABLES; table++)
        TRY(reserve_mirror(heap, &all->tables[table], tensors * ROW_BYTES[table]));
    const size_t room = KEPT_LISTS * tensors * kept_offset(LIST_TABLES, 1);
    TRY(reserve_mirror(heap, &all->kept, room));
    all->kept_room = room;
    return OPTIM_OK;
}

void release_lists(struct heap *heap, lists *all) {
    for (mirror &table : all->tables)
        release_mirror(heap, &table);
    release_mirror(heap, &all->kept);
}

void forget_graphs(lists *all) {
    all->kept_bytes = 0;
    all->graph_writes_list = false;
}

static bool holds_list(const char *kept, const schedule &scheduled) {
    const size_t count = (size_t)scheduled.slice_count;
    bool is_same = *reinterpret_cast<const uint64_t *>(kept) == count;
    for (int table = 0; is_same && table < LIST_TABLES; table++)
        is_same = same_bytes(kept + kept_offset(table, count), scheduled.tables[table].memory,
                             count * ROW_BYTES[table]);
    return is_same;
}

/* The offset of the schedule's list among the kept ones, or else of the room after the last. */
static size_t find_kept(const schedule &scheduled, const lists &all) {
    size_t offset = 0;
    while (offset < all.kept_bytes && !holds_list(as<char>(all.kept.sent) + offset, scheduled))
        offset += kept_offset(LIST_TABLES, as<uint64_t>(all.kept.sent)[offset / sizeof(uint64_t)]);
    return offset;
}

/* The copy goes past the capture, so it is made once, and not by every replay. */
static optim_status keep(const schedule &scheduled, lists *all) {
    const size_t count = (size_t)scheduled.slice_count, bytes = kept_offset(LIST_TABLES, count);
    char *on_host = as<char>(all->kept.sent) + all->kept_bytes;
    *reinterpret_cast<uint64_t *>(on_host) = count;
    for (int table = 0; table < LIST_TABLES; table++)
        memcpy(on_host + kept_offset(table, count), scheduled.tables[table].memory,
               count * ROW_BYTES[table]);
    TRY(vendor::copy_past_capture(as<char>(all->kept.on_device) + all->kept_bytes, on_host, bytes));
    all->kept_bytes += bytes;
    return OPTIM_OK;
}

static optim_status send_changes(const schedule &scheduled, void *stream, lists *all) {
    const size_t count = (size_t)scheduled.slice_count;
    sender changes(stream);
    TRY(changes.send(&all->tables[GRADS], as<uintptr_t>(scheduled.tables[GRADS]), 0, count));
    TRY(changes.send(&all->tables[SLICES], as<struct slice>(scheduled.tables[SLICES]), 0, count));
    TRY(changes.send(&all->tables[PLACEMENTS], as<placement>(scheduled.tables[PLACEMENTS]), 0,
                     count));
    return changes.flush();
}

static void distrust_tables(lists *all) {
    for (mirror &table : all->tables)
        table.known = 0;
}

optim_status send_list(const schedule &scheduled, bool capturing, void *stream, lists *all,
                       device_list *sent) {
    const size_t count = (size_t)scheduled.slice_count;
    if (capturing && count > 0) {
        const size_t offset = find_kept(scheduled, *all);
        if (offset + kept_offset(LIST_TABLES, count) <= all->kept_room) {
            *sent = list_from([&](int table) -> const void * {
                return as<char>(all->kept.on_device) + offset + kept_offset(table, count);
            });
            return offset < all->kept_bytes ? OPTIM_OK : keep(scheduled, all);
        }
        all->graph_writes_list = true;
        distrust_tables(all);
    }
    const optim_status status = send_changes(scheduled, stream, all);
    if (status != OPTIM_OK || all->graph_writes_list)
        distrust_tables(all);
    *sent = list_from([&](int table) { return all->tables[table].on_device.memory; });
    return status;
}

} // namespace gpu
