#include "gpu/lists.cuh"

#include <string.h>

namespace gpu {

/* A kept list is its count in a word, then its items, then its placements. */
static size_t kept_bytes_for(size_t count) {
    return sizeof(uint64_t) + count * (sizeof(struct work_item) + sizeof(placement));
}

static device_list kept_list_at(const struct allocation &kept, size_t offset, size_t count) {
    const auto *items =
        reinterpret_cast<const struct work_item *>(as<char>(kept) + offset + sizeof(uint64_t));
    return {items, reinterpret_cast<const placement *>(items + count)};
}

optim_status reserve_lists(struct heap *heap, size_t tensors, lists *all) {
    TRY(reserve_mirror(heap, &all->items, tensors * sizeof(struct work_item)));
    TRY(reserve_mirror(heap, &all->placements, tensors * sizeof(placement)));
    const size_t room = KEPT_LISTS * tensors * kept_bytes_for(1);
    TRY(reserve_mirror(heap, &all->kept, room));
    all->kept_room = room;
    return OPTIM_OK;
}

void release_lists(struct heap *heap, lists *all) {
    release_mirror(heap, &all->items);
    release_mirror(heap, &all->placements);
    release_mirror(heap, &all->kept);
}

void forget_graphs(lists *all) {
    all->kept_bytes = 0;
    all->graph_writes_list = false;
}

/* The offset of a kept list with these items, or else of the free room after the last. */
static size_t find_kept(const schedule &plan, const lists &all) {
    const size_t count = (size_t)plan.item_count;
    size_t offset = 0;
    while (offset < all.kept_bytes) {
        const size_t its_count = as<uint64_t>(all.kept.sent)[offset / sizeof(uint64_t)];
        if (its_count == count && same_bytes(kept_list_at(all.kept.sent, offset, count).items,
                                             plan.items.memory, count * sizeof(struct work_item)))
            break;
        offset += kept_bytes_for(its_count);
    }
    return offset;
}

/* The copy goes past the capture, so it is made once, and not by every replay. */
static optim_status keep(const schedule &plan, lists *all) {
    const size_t count = (size_t)plan.item_count, bytes = kept_bytes_for(count);
    char *on_host = as<char>(all->kept.sent) + all->kept_bytes;
    const device_list list = kept_list_at(all->kept.sent, all->kept_bytes, count);
    *reinterpret_cast<uint64_t *>(on_host) = count;
    memcpy(const_cast<struct work_item *>(list.items), plan.items.memory,
           count * sizeof(struct work_item));
    memcpy(const_cast<placement *>(list.placements), plan.placements.memory,
           count * sizeof(placement));
    TRY(vendor::copy_past_capture(as<char>(all->kept.on_device) + all->kept_bytes, on_host, bytes));
    all->kept_bytes += bytes;
    return OPTIM_OK;
}

static optim_status send_changes(const schedule &plan, void *stream, lists *all) {
    const size_t count = (size_t)plan.item_count;
    sender changes(stream);
    TRY(changes.send(&all->items, as<struct work_item>(plan.items), 0, count));
    TRY(changes.send(&all->placements, as<placement>(plan.placements), 0, count));
    return changes.flush();
}

optim_status send_list(const schedule &plan, bool capturing, void *stream, lists *all,
                       device_list *sent) {
    const size_t count = (size_t)plan.item_count;
    if (capturing && count > 0) {
        const size_t offset = find_kept(plan, *all);
        if (offset + kept_bytes_for(count) <= all->kept_room) {
            *sent = kept_list_at(all->kept.on_device, offset, count);
            return offset < all->kept_bytes ? OPTIM_OK : keep(plan, all);
        }
        all->graph_writes_list = true;
        all->items.known = all->placements.known = 0;
    }
    const optim_status status = send_changes(plan, stream, all);
    if (status != OPTIM_OK || all->graph_writes_list)
        all->items.known = all->placements.known = 0;
    *sent = {as<struct work_item>(all->items.on_device), as<placement>(all->placements.on_device)};
    return status;
}

} // namespace gpu
