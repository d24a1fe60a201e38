#include "dist/create.h"

#include "base/check.h"
#include "core/context.h"
#include "core/groups.h"
#include "core/optimizer.h"
#include "core/step_options.h"
#include "core/work.h"
#include "dist/consistency.h"
#include "dist/step.h"
#include "dist/weights.h"

enum {
    DEFAULT_BUCKET_BYTES = 1 << 20,
    DEFAULT_CHANNELS = 3,
    /* With many ranks the default bucket grows, or latency would dominate its messages. */
    LEAST_DEFAULT_MESSAGE_BYTES = 32 << 10,
    /* MPI counts in an int. */
    MOST_MESSAGE_BYTES = 1 << 30,
    /* Whole blocks of any dtype. */
    MESSAGE_UNIT_BYTES = BLOCK_ELEMENTS * sizeof(double)
};

static optim_status check_ranks(struct sharder *sharder, const struct call *call,
                                optim_status own) {
    const struct plan *plan = sharder->plan;
    const int32_t *flag = step_options_of(plan)->skip;
    int32_t skip = 0;
    if (own == OPTIM_OK && updates(call) && flag)
        own = device_copy(plan_device(plan), &skip, flag, sizeof skip);
    struct rank_status status = {.status = own,
                                 .plan = plan,
                                 .call = call,
                                 .first_new_id = sharder->first_unsynced,
                                 .skips = skip != 0};
    TRY(compare_ranks(&sharder->comm, &status));
    sharder->skip = status.skips;
    return OPTIM_OK;
}

static optim_status reduce_status(struct sharder *sharder, optim_status own) {
    return compare_ranks(&sharder->comm, &(struct rank_status){.status = own});
}

static optim_status send(struct sharder *sharder, int32_t from, int32_t to, optim_message message) {
    return send_message(&sharder->comm, from, to, message);
}

static size_t grad_shard_bytes(const struct sharder *sharder) {
    return sharder->grad_shard.bytes;
}

static optim_status destroy(struct sharder *sharder) {
    struct heap *heap = plan_heap(sharder->plan);
    const optim_status status =
        sharder->comm.is_open ? compare_ranks(&sharder->comm, &(struct rank_status){.leaves = true})
                              : OPTIM_OK;
    heap_release(heap, ON_DEVICE, &sharder->grad_shard);
    heap_release(heap, ON_DEVICE, &sharder->bucket_scratch);
    heap_release(heap, ON_DEVICE, &sharder->table_scratch);
    heap_release(heap, ON_DEVICE, &sharder->row_scratch);
    heap_release(heap, ON_HOST, &sharder->storage);
    return status;
}

static const struct process_group_ops sharded_ops = {.check_consistency = check_ranks,
                                                     .all_reduce_status = reduce_status,
                                                     .run = run_together,
                                                     .sync_weights = sync_tensors,
                                                     .send = send,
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
    sharder->measurements = bump_allocate(&bump, entries, sizeof *sharder->measurements);
    return bump.used;
}

static optim_status take_options(struct sharder *sharder, const optim_shard_options *options) {
    TRY(check_count("bucket_bytes", options->bucket_bytes, INT64_MAX));
    TRY(check_count("buckets_in_flight", options->buckets_in_flight, OPTIM_LANES));
    int64_t bytes = divide_up(options->bucket_bytes ? options->bucket_bytes : DEFAULT_BUCKET_BYTES,
                              sharder->comm.size);
    if (!options->bucket_bytes && bytes < LEAST_DEFAULT_MESSAGE_BYTES)
        bytes = LEAST_DEFAULT_MESSAGE_BYTES;
    sharder->comm.message_bytes =
        round_up((size_t)lesser(bytes, MOST_MESSAGE_BYTES), MESSAGE_UNIT_BYTES);
    sharder->channel_count =
        options->buckets_in_flight ? options->buckets_in_flight : DEFAULT_CHANNELS;
    return OPTIM_OK;
}

/* All that can fail on one rank alone. */
static optim_status build(struct sharder *draft, const struct sharding_request *request) {
    TRY(take_options(draft, &request->options));
    if (request->context && !context_device(request->context)->backend->average)
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "an optimizer on a GPU (%s) cannot be sharded: use a CPU context",
                    context_device(request->context)->name);
    TRY(optimizer_create(request->context, 1, 0, &draft->plan));
    TRY(add_group(draft->plan, &request->config));
    TRY(list_all_work(draft->plan));
    return heap_allocate(plan_heap(draft->plan), ON_HOST, lay_out(draft, NULL), &draft->storage);
}

static void install(struct sharder *draft) {
    struct sharder *sharder = draft->storage.memory;
    lay_out(draft, draft->storage.memory);
    *sharder = *draft;
    sharder->comm.heap = plan_heap(draft->plan);
    optimizer_join(draft->plan, (struct process_group){.ops = &sharded_ops,
                                                       .sharder = sharder,
                                                       .rank = draft->comm.rank,
                                                       .size = draft->comm.size});
}

optim_status create_sharded(const struct sharding_request *request, optim_status own,
                            struct plan **plan) {
    struct sharder draft = {0};
    TRY(open_communicator(&draft.comm, &request->collectives));
    if (own == OPTIM_OK)
        own = build(&draft, request);
    const struct call call = {.kind = CREATING,
                              .arguments = draft.comm.message_bytes + (size_t)draft.channel_count};
    const optim_status all = compare_ranks(
        &draft.comm, &(struct rank_status){.status = own, .plan = draft.plan, .call = &call});
    if (own == OPTIM_OK && all == OPTIM_OK) {
        install(&draft);
        *plan = draft.plan;
        return OPTIM_OK;
    }
    close_communicator(&draft.comm);
    if (draft.plan) {
        heap_release(plan_heap(draft.plan), ON_HOST, &draft.storage);
        (void)optimizer_discard(draft.plan);
    }
    return all;
}
