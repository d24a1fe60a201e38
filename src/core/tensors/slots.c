#include "core/tensors/slots.h"

#include <inttypes.h>

#include "core/plan_private.h"

/* The ends of a list that runs through a group's tensors. */
struct members {
    int32_t first, last;
};

static const struct members NO_MEMBERS = {-1, -1};

static struct members *members_of(const struct plan *plan, int32_t group) {
    return (struct members *)plan->group_members.memory + group;
}

int32_t plan_slot_count(const struct plan *plan) {
    return plan->engine.tensor_count;
}

int64_t plan_next_id(const struct plan *plan) {
    return plan->next_id;
}

int32_t plan_skip_removed(const struct plan *plan, int32_t slot) {
    return skip_removed(plan->host_tensors, plan->engine.tensor_count, slot);
}

int32_t plan_slot_from(const struct plan *plan, int64_t id) {
    /* Only closed gaps make a slot less than its id, so without any there is no search. */
    const int64_t count = plan->engine.tensor_count, closed = plan->next_id - count;
    int64_t first = id > closed ? lesser(id - closed, count) : 0, end = lesser(id, count);
    while (first < end) {
        const int64_t middle = (first + end) / 2;
        if (plan->host_tensors[middle].id < id)
            first = middle + 1;
        else
            end = middle;
    }
    return (int32_t)first;
}

int32_t plan_slot_of(const struct plan *plan, int64_t id) {
    const int32_t slot = plan_slot_from(plan, id);
    return slot < plan->engine.tensor_count && plan->host_tensors[slot].id == id &&
                   !plan->host_tensors[slot].removed
               ? slot
               : -1;
}

optim_status plan_find_slot(const struct plan *plan, int64_t id, int32_t *slot) {
    if (id < 0 || id >= plan->next_id)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "id is %" PRId64 ", but %" PRId64 " tensors were added",
                    id, plan->next_id);
    *slot = plan_slot_of(plan, id);
    return *slot < 0 ? FAIL(OPTIM_ERROR_NOT_FOUND, "tensor %" PRId64 " has been removed", id)
                     : OPTIM_OK;
}

optim_status reserve_members(struct plan *plan) {
    const int32_t group = plan->engine.config_count;
    TRY(heap_grow(&plan->engine.heap, ((size_t)group + 1) * sizeof(struct members),
                  &plan->group_members));
    *members_of(plan, group) = NO_MEMBERS;
    return OPTIM_OK;
}

/* Makes these two neighbours. Either may be -1. */
static void link_members(struct plan *plan, int32_t group, int32_t before, int32_t after) {
    struct members *members = members_of(plan, group);
    *(before < 0 ? &members->first : &plan->host_tensors[before].next_in_group) = after;
    *(after < 0 ? &members->last : &plan->host_tensors[after].previous_in_group) = before;
}

static void join_group(struct plan *plan, int32_t slot) {
    const int32_t group = plan->engine.tensors[slot].group;
    link_members(plan, group, members_of(plan, group)->last, slot);
    link_members(plan, group, slot, -1);
}

static void leave_group(struct plan *plan, int32_t slot) {
    const struct host_tensor *host = &plan->host_tensors[slot];
    link_members(plan, plan->engine.tensors[slot].group, host->previous_in_group,
                 host->next_in_group);
}

void change_membership(struct plan *plan, int32_t slot, int32_t group) {
    leave_group(plan, slot);
    plan->engine.tensors[slot].group = group;
    join_group(plan, slot);
}

void fill_slot(struct plan *plan, const struct device_tensor *tensor,
               const struct host_tensor *host) {
    const int32_t slot = plan->engine.tensor_count++;
    plan->engine.tensors[slot] = *tensor;
    plan->host_tensors[slot] = *host;
    plan->next_id++;
    join_group(plan, slot);
    names_insert(&plan->names, TENSORS_OF(plan), slot);
    plan_tensor_changed(plan, slot);
}

void vacate_slot(struct plan *plan, int32_t slot) {
    struct host_tensor *hosts = plan->host_tensors, *host = &hosts[slot];
    struct device_tensor *tensor = &plan->engine.tensors[slot];
    leave_group(plan, slot);
    *tensor = (struct device_tensor){.lr_scale = tensor->lr_scale};
    *host = (struct host_tensor){.id = host->id,
                                 .removed = true,
                                 .is_in_changed = host->is_in_changed,
                                 .freed_step = host->freed_step,
                                 .gradient = host->gradient,
                                 .description = host->description};
    const int32_t first = slot > 0 && hosts[slot - 1].removed ? slot - hosts[slot - 1].gap : slot;
    const int32_t end = plan_skip_removed(plan, slot + 1);
    hosts[first].gap = hosts[end - 1].gap = end - first;
    plan->removed_count++;
    plan_tensor_changed(plan, slot);
}

int64_t list_ids(const struct plan *plan, int64_t *ids, int64_t capacity) {
    int64_t listed = 0;
    FOR_EACH_TENSOR (plan, slot) {
        if (listed == capacity)
            break;
        ids[listed++] = plan->host_tensors[slot].id;
    }
    return plan->engine.tensor_count - plan->removed_count;
}

void close_gaps(struct plan *plan) {
    struct engine *engine = &plan->engine;
    if (2 * (int64_t)plan->removed_count < engine->tensor_count)
        return;
    int32_t kept = 0;
    for (int32_t slot = 0; slot < engine->tensor_count; slot++) {
        struct host_tensor *host = &plan->host_tensors[slot];
        if (host->removed) {
            heap_release(&engine->heap, ON_HOST, &host->description);
            continue;
        }
        const struct host_tensor moved = *host;
        plan->host_tensors[kept] = moved;
        engine->tensors[kept] = engine->tensors[slot];
        link_members(plan, engine->tensors[kept].group, moved.previous_in_group, kept);
        link_members(plan, engine->tensors[kept].group, kept, moved.next_in_group);
        kept++;
    }
    engine->tensor_count = kept;
    plan->removed_count = 0;
    plan->measurings++; /* since their scratch goes by slot */
    names_rebuild(&plan->names, TENSORS_OF(plan));
    plan_tables_changed(plan);
}

int32_t next_member(const struct plan *plan, struct range groups, int32_t slot) {
    if (groups.end - groups.first == 1)
        return slot < 0 ? members_of(plan, groups.first)->first
                        : plan->host_tensors[slot].next_in_group;
    slot = plan_skip_removed(plan, slot + 1);
    return slot < plan->engine.tensor_count ? slot : -1;
}
