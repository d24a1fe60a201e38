/* The life of a sharded optimizer, and its entries in the process group's table. */
#include "dist/sharder.h"

#include "base/check.h"
#include "core/context.h"
#include "core/optimizer.h"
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

static optim_status check_ranks_consistency(struct plan *plan, const struct call *call,
                                            optim_status own) {
    struct sharder *sharder = plan->ranks.sharder;
    const int32_t *skip = own == OPTIM_OK && updates(call) ? plan->options.skip : NULL;
    struct answer answer = {.status = own,
                            .plan = plan,
                            .call = call,
                            .all_tensors = sharder->synced_tensors < plan->engine.tensor_count,
                            .skips = skip && *skip};
    TRY(compare_ranks(&sharder->comm, &answer));
    sharder->skip = answer.skips;
    return OPTIM_OK;
}

static optim_status all_reduce_ranks_status(struct plan *plan, optim_status own) {
    return compare_ranks(&plan->ranks.sharder->comm, &(struct answer){.status = own});
}

static optim_status pass(struct plan *plan, int32_t from, int32_t to, optim_message message) {
    return send_message(&plan->ranks.sharder->comm, from, to, message);
}

static optim_status leave(struct plan *plan) {
    struct sharder *sharder = plan->ranks.sharder;
    struct heap *heap = &plan->engine.heap;
    const optim_status status =
        sharder->comm.is_open ? compare_ranks(&sharder->comm, &(struct answer){.leaves = true})
                              : OPTIM_OK;
    heap_release(heap, ON_DEVICE, &plan->ranks.grad_shard);
    heap_release(heap, ON_DEVICE, &sharder->bucket_scratch);
    heap_release(heap, ON_DEVICE, &sharder->table_scratch);
    heap_release(heap, ON_DEVICE, &sharder->row_scratch);
    heap_release(heap, ON_HOST, &sharder->storage);
    return status;
}

static const struct process_group_ops sharded_ops = {.check_consistency = check_ranks_consistency,
                                                     .all_reduce_status = all_reduce_ranks_status,
                                                     .run = run_together,
                                                     .sync_weights = sync_tensors,
                                                     .pass = pass,
                                                     .leave = leave};

/* The sharder's arrays follow it in one block. */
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
    const optim_shard_options defaults = {OPTIM_SHARD_OPTIONS_INIT};
    if (!options)
        options = &defaults;
    TRY(CHECK_STRUCT(options, optim_shard_options));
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
static optim_status build(struct sharder *draft, const optim_shard_options *options,
                          optim_context *context, const optim_config *config,
                          optim_optimizer **made) {
    TRY(take_options(draft, options));
    if (context && !context->device.backend->average)
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "an optimizer on a GPU (%s) cannot be sharded: use a CPU context",
                    context->device.name);
    TRY(optim_create(context, config, made));
    draft->plan = &(*made)->plan;
    return heap_allocate(&draft->plan->engine.heap, ON_HOST, lay_out(draft, NULL), &draft->storage);
}

static void install(struct sharder *draft) {
    struct sharder *sharder = draft->storage.memory;
    lay_out(draft, draft->storage.memory);
    *sharder = *draft;
    draft->plan->ranks = (struct process_group){.ops = &sharded_ops,
                                                .sharder = sharder,
                                                .rank = draft->comm.rank,
                                                .size = draft->comm.size};
}

optim_status optim_create_sharded(const optim_collectives *collectives,
                                  const optim_shard_options *options, optim_context *context,
                                  const optim_config *config, optim_optimizer **optimizer) {
    struct sharder draft = {0};
    optim_optimizer *made = NULL;
    TRY(open_communicator(&draft.comm, collectives));
    const optim_status own = optimizer ? build(&draft, options, context, config, &made)
                                       : FAIL(OPTIM_ERROR_INVALID, "optimizer is NULL");
    const struct call call = {.kind = CREATING,
                              .arguments = draft.comm.message_bytes + (size_t)draft.channel_count};
    const optim_status all = compare_ranks(
        &draft.comm, &(struct answer){.status = own, .plan = draft.plan, .call = &call});
    if (own == OPTIM_OK && all == OPTIM_OK) {
        install(&draft);
        *optimizer = made;
        return OPTIM_OK;
    }
    close_communicator(&draft.comm);
    if (draft.plan)
        heap_release(&draft.plan->engine.heap, ON_HOST, &draft.storage);
    (void)optim_destroy(made);
    return all;
}
