#include "core/tensors/slots.h"

#include <inttypes.h>

#include "core/optimizer_private.h"

/* The ends of a list that runs through a group's tensors. */
struct members {
    int32_t first, last;
};

static const struct members NO_MEMBERS = {-1, -1};

static struct members *members_of(const optim_optimizer *opt, int32_t group) {
    return (struct members *)opt->group_members.memory + group;
}

int32_t slot_count_of(const optim_optimizer *opt) {
    return opt->view.tensor_count;
}

int64_t next_id_of(const optim_optimizer *opt) {
    return opt->next_id;
}

int32_t next_used_slot(const optim_optimizer *opt, int32_t slot) {
    return skip_removed(opt->host_tensors, opt->view.tensor_count, slot);
}

int32_t first_slot_from(const optim_optimizer *opt, int64_t id) {
    /* Only closed gaps make a slot less than its id, so without any there is no search. */
    const int64_t count = opt->view.tensor_count, closed = opt->next_id - count;
    int64_t first = id > closed ? lesser(id - closed, count) : 0, end = lesser(id, count);
    while (first < end) {
        const int64_t middle = (first + end) / 2;
        if (opt->host_tensors[middle].id < id)
            first = middle + 1;
        else
            end = middle;
    }
    return (int32_t)first;
}

int32_t slot_of_id(const optim_optimizer *opt, int64_t id) {
    const int32_t slot = first_slot_from(opt, id);
    return slot < opt->view.tensor_count && opt->host_tensors[slot].id == id &&
                   !opt->host_tensors[slot].removed
               ? slot
               : -1;
}

optim_status find_slot(const optim_optimizer *opt, int64_t id, int32_t *slot) {
    if (id < 0 || id >= opt->next_id)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "id is %" PRId64 ", but %" PRId64 " tensors were added",
                    id, opt->next_id);
    *slot = slot_of_id(opt, id);
    return *slot < 0 ? FAIL(OPTIM_ERROR_NOT_FOUND, "tensor %" PRId64 " has been removed", id)
                     : OPTIM_OK;
}

optim_status reserve_members(optim_optimizer *opt) {
    const int32_t group = opt->view.config_count;
    TRY(heap_grow(&opt->view.heap, ((size_t)group + 1) * sizeof(struct members),
                  &opt->group_members));
    *members_of(opt, group) = NO_MEMBERS;
    return OPTIM_OK;
}

/* Makes these two neighbours. Either may be -1. */
static void link_members(optim_optimizer *opt, int32_t group, int32_t before, int32_t after) {
    struct members *members = members_of(opt, group);
    *(before < 0 ? &members->first : &opt->host_tensors[before].next_in_group) = after;
    *(after < 0 ? &members->last : &opt->host_tensors[after].previous_in_group) = before;
}

static void join_group(optim_optimizer *opt, int32_t slot) {
    const int32_t group = opt->view.tensors[slot].group;
    link_members(opt, group, members_of(opt, group)->last, slot);
    link_members(opt, group, slot, -1);
}

static void leave_group(optim_optimizer *opt, int32_t slot) {
    const struct host_tensor *host = &opt->host_tensors[slot];
    link_members(opt, opt->view.tensors[slot].group, host->previous_in_group, host->next_in_group);
}

void change_membership(optim_optimizer *opt, int32_t slot, int32_t group) {
    leave_group(opt, slot);
    opt->view.tensors[slot].group = group;
    join_group(opt, slot);
}

void fill_slot(optim_optimizer *opt, const struct device_tensor *tensor,
               const struct host_tensor *host) {
    const int32_t slot = opt->view.tensor_count++;
    opt->view.tensors[slot] = *tensor;
    opt->host_tensors[slot] = *host;
    opt->next_id++;
    join_group(opt, slot);
    names_insert(&opt->names, TENSORS_OF(opt), slot);
    tensor_changed(opt, slot);
}

void vacate_slot(optim_optimizer *opt, int32_t slot) {
    struct host_tensor *hosts = opt->host_tensors, *host = &hosts[slot];
    struct device_tensor *tensor = &opt->view.tensors[slot];
    leave_group(opt, slot);
    *tensor = (struct device_tensor){.lr_scale = tensor->lr_scale};
    *host = (struct host_tensor){.id = host->id,
                                 .removed = true,
                                 .indexing = host->indexing,
                                 .freed_step = host->freed_step,
                                 .gradient = host->gradient,
                                 .description = host->description};
    const int32_t first = slot > 0 && hosts[slot - 1].removed ? slot - hosts[slot - 1].gap : slot;
    const int32_t end = next_used_slot(opt, slot + 1);
    hosts[first].gap = hosts[end - 1].gap = end - first;
    opt->removed_count++;
    tensor_changed(opt, slot);
}

int64_t list_ids(const optim_optimizer *opt, int64_t *ids, int64_t capacity) {
    int64_t listed = 0;
    FOR_EACH_TENSOR (opt, slot) {
        if (listed == capacity)
            break;
        ids[listed++] = opt->host_tensors[slot].id;
    }
    return opt->view.tensor_count - opt->removed_count;
}

void close_gaps(optim_optimizer *opt) {
    struct backend_view *view = &opt->view;
    if (2 * (int64_t)opt->removed_count < view->tensor_count)
        return;
    int32_t kept = 0;
    for (int32_t slot = 0; slot < view->tensor_count; slot++) {
        struct host_tensor *host = &opt->host_tensors[slot];
        if (host->removed) {
            heap_release(&view->heap, ON_HOST, &host->description);
            continue;
        }
        const struct host_tensor moved = *host;
        opt->host_tensors[kept] = moved;
        view->tensors[kept] = view->tensors[slot];
        link_members(opt, view->tensors[kept].group, moved.previous_in_group, kept);
        link_members(opt, view->tensors[kept].group, kept, moved.next_in_group);
        kept++;
    }
    view->tensor_count = kept;
    opt->removed_count = 0;
    opt->measurings++; /* since their scratch goes by slot */
    names_rebuild(&opt->names, TENSORS_OF(opt));
    mark_stale(opt, STALE_ALL);
}

int32_t next_member(const optim_optimizer *opt, struct range groups, int32_t slot) {
    if (groups.end - groups.first == 1)
        return slot < 0 ? members_of(opt, groups.first)->first
                        : opt->host_tensors[slot].next_in_group;
    slot = next_used_slot(opt, slot + 1);
    return slot < opt->view.tensor_count ? slot : -1;
}
