#include "dist/create.h"

#include "core/context.h"
#include "core/groups.h"
#include "core/lifecycle.h"
#include "core/step/options.h"
#include "core/step/work.h"
#include "dist/consistency/consistency.h"
#include "dist/consistency/digests.h"
#include "dist/options.h"
#include "dist/sparse/rows.h"

static optim_status compare(struct sharder *sharder, struct rank_status *own) {
    return gpu_of(sharder) ? compare_gpus(sharder, own) : compare_ranks(&sharder->comm, own);
}

static optim_status check_ranks(struct sharder *sharder, const struct call *call,
                                optim_status own) {
    const int32_t *flag = step_options_of(sharder->opt)->skip;
    const bool reads_flag = !gpu_of(sharder) && own == OPTIM_OK && updates(call) && flag;
    struct rank_status status = {.status = own,
                                 .opt = sharder->opt,
                                 .call = call,
                                 .first_new_id = sharder->first_unsynced,
                                 .skips = reads_flag && *flag != 0,
                                 .reuses = sharder->reuses};
    TRY(compare(sharder, &status));
    sharder->reuses = status.reuses;
    if (!gpu_of(sharder))
        sharder->verdict->skip_reasons = status.skips ? OPTIM_SKIP_REQUESTED : 0;
    return OPTIM_OK;
}

static optim_status reduce_status(struct sharder *sharder, optim_status own) {
    return compare_ranks(&sharder->comm, &(struct rank_status){.status = own});
}

static optim_status send(struct sharder *sharder, int32_t from, int32_t to, optim_message message) {
    return send_message(&sharder->comm, from, to, message);
}

static optim_status check_link(struct sharder *sharder) {
    return check_exchanges(&sharder->comm);
}

static size_t grad_shard_bytes(const struct sharder *sharder) {
    return sharder->grad_shards.dense_bytes;
}

/* The sharder may be in its own storage. */
static void release(struct sharder *sharder) {
    struct heap *heap = heap_of(sharder->opt);
    struct allocation storage = sharder->storage;
    release_communicator(&sharder->comm);
    release_grad_shards(sharder->opt, &sharder->grad_shards);
    heap_release(heap, ON_DEVICE, &sharder->bucket_scratch);
    heap_release(heap, ON_DEVICE, &sharder->row_scratch);
    heap_release(heap, ON_DEVICE, &sharder->device_storage);
    heap_release(heap, ON_HOST, &sharder->table_scratch);
    heap_release(heap, ON_HOST, &storage);
}

static optim_status destroy(struct sharder *sharder) {
    const optim_status status =
        sharder->comm.is_open ? compare(sharder, &(struct rank_status){.leaves = true}) : OPTIM_OK;
    release(sharder);
    return status;
}

static const struct process_group_ops sharded_ops = {.check_consistency = check_ranks,
                                                     .all_reduce_status = reduce_status,
                                                     .prepare = prepare_sharded,
                                                     .measure = measure_sharded,
                                                     .update = update_sharded,
                                                     .sync_weights = sync_tensors,
                                                     .send = send,
                                                     .check_exchanges = check_link,
                                                     .grad_shard_bytes = grad_shard_bytes,
                                                     .destroy = destroy};

/* The sharder's arrays follow it in one allocation. */
static size_t lay_out(struct sharder *sharder, char *memory) {
    const int64_t entries = (int64_t)sharder->comm.size + 1;
    struct bump_allocator bump = {.memory = memory};
    bump_allocate(&bump, 1, sizeof *sharder);
    sharder->comm.sends = bump_allocate(&bump, entries, sizeof(optim_message));
    sharder->comm.receives = bump_allocate(&bump, entries, sizeof(optim_message));
    sharder->comm.round_sends = bump_allocate(&bump, entries, sizeof(optim_message));
    sharder->comm.round_receives = bump_allocate(&bump, entries, sizeof(optim_message));
    sharder->starts = bump_allocate(&bump, entries, sizeof *sharder->starts);
    sharder->other_starts = bump_allocate(&bump, entries, sizeof *sharder->other_starts);
    sharder->addends = bump_allocate(&bump, entries, sizeof *sharder->addends);
    sharder->agreed.places =
        bump_allocate(&bump, is_queued(&sharder->comm) ? AGREED_PLACES : 0, sizeof(uint64_t));
    return bump.used;
}

static size_t lay_out_on_device(struct sharder *sharder, char *memory) {
    const int64_t entries = (int64_t)sharder->comm.size + 1;
    struct bump_allocator bump = {.memory = memory};
    sharder->verdict = bump_allocate(&bump, 1, sizeof *sharder->verdict);
    sharder->summaries = bump_allocate(&bump, entries, sizeof *sharder->summaries);
    sharder->measurements = bump_allocate(&bump, entries, sizeof *sharder->measurements);
    return bump.used;
}

/* All that can fail on one rank alone. */
static optim_status build(struct sharder *draft, const struct sharding_request *request) {
    const bool on_gpu = request->context && !is_host(context_device(request->context));
    TRY(take_options(draft, &request->options, on_gpu));
    TRY(optimizer_create(request->context, 1, 0, &draft->opt));
    struct heap *heap = heap_of(draft->opt);
    TRY(allocate_communicator(&draft->comm, heap, draft->lane_count));
    TRY(add_group(draft->opt, request->config));
    TRY(list_all_work(draft->opt));
    TRY(heap_allocate(heap, ON_DEVICE, lay_out_on_device(draft, NULL), &draft->device_storage));
    return heap_allocate(heap, ON_HOST, lay_out(draft, NULL), &draft->storage);
}

static void install(struct sharder *draft, double timeout_seconds) {
    struct sharder *sharder = draft->storage.memory;
    lay_out(draft, draft->storage.memory);
    lay_out_on_device(draft, draft->device_storage.memory);
    *sharder = *draft;
    sharder->copies.device = device_of(sharder->opt);
    sharder->rows = gpu_of(sharder) ? &gpu_rows : &cpu_rows;
    start_watching(&sharder->comm, &sharder->watch, timeout_seconds);
    optimizer_join(draft->opt, (struct process_group){.ops = &sharded_ops,
                                                      .sharder = sharder,
                                                      .rank = draft->comm.rank,
                                                      .size = draft->comm.size});
}

/* A transport's first calls are on no stream of the caller's, so what is queued there must end. */
static optim_status await_stream(const struct device *device) {
    TRY(device->backend->refuse_capture(device, "create a sharded optimizer"));
    return device->memory->wait(device);
}

optim_status create_sharded(const struct sharding_request *request, optim_status own,
                            optim_optimizer **opt) {
    struct sharder draft = {0};
    struct watch meanwhile = {0};
    if (own == OPTIM_OK && request->context)
        own = await_stream(context_device(request->context));
    if (own == OPTIM_ERROR_IN_GRAPH)
        return own;
    TRY(open_communicator(&draft.comm, request->collectives));
    start_watching(&draft.comm, &meanwhile, timeout_of(&request->options));
    TRY(find_shared_machines(&draft.comm, &draft.shares_machines));
    if (own == OPTIM_OK)
        own = build(&draft, request);
    const struct call call = {.kind = CREATING, .arguments = digest_options(&draft)};
    const optim_status all = compare_ranks(
        &draft.comm, &(struct rank_status){.status = own, .opt = draft.opt, .call = &call});
    if (own == OPTIM_OK && all == OPTIM_OK) {
        install(&draft, timeout_of(&request->options));
        *opt = draft.opt;
        return OPTIM_OK;
    }
    close_communicator(&draft.comm);
    if (draft.opt) {
        release(&draft);
        (void)optimizer_discard(draft.opt);
    }
    return all;
}
