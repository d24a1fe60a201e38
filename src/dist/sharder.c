/* The life of a sharded optimizer, and its entries in the team's table. */
#include "dist/sharder.h"

#include "core/check.h"
#include "core/context.h"
#include "core/optimizer.h"
#include "dist/roll_call.h"
#include "dist/step.h"
#include "dist/weights.h"

enum {
    DEFAULT_BUCKET_BYTES = 1 << 20,
    DEFAULT_LANES = 3,
    /* With many ranks the default bucket grows, or latency would dominate its messages. */
    LEAST_DEFAULT_MESSAGE_BYTES = 32 << 10,
    /* MPI counts in an int. */
    MOST_MESSAGE_BYTES = 1 << 30,
    /* Whole blocks of any dtype. */
    MESSAGE_UNIT_BYTES = BLOCK_ELEMENTS * sizeof(double)
};

static optim_status meet_ranks(struct plan *plan, const struct call *call, optim_status own) {
    struct sharder *sharder = plan->team.sharder;
    const int32_t *skip = own == OPTIM_OK && updates(call) ? plan->options.skip : NULL;
    struct answer answer = {.status = own,
                            .plan = plan,
                            .call = call,
                            .all_tensors = sharder->shared_tensors < plan->engine.slot_count,
                            .skips = skip && *skip};
    TRY(roll_call(&sharder->link, &answer));
    sharder->skip = answer.skips;
    return OPTIM_OK;
}

static optim_status agree_with_ranks(struct plan *plan, optim_status own) {
    return roll_call(&plan->team.sharder->link, &(struct answer){.status = own});
}

static optim_status pass(struct plan *plan, int32_t from, int32_t to, optim_message message) {
    return pass_message(&plan->team.sharder->link, from, to, message);
}

static optim_status leave(struct plan *plan) {
    struct sharder *sharder = plan->team.sharder;
    struct heap *heap = &plan->engine.heap;
    const optim_status status = sharder->link.is_open
                                    ? roll_call(&sharder->link, &(struct answer){.leaves = true})
                                    : OPTIM_OK;
    heap_release(heap, ON_DEVICE, &plan->team.grad_shard);
    heap_release(heap, ON_DEVICE, &sharder->bucket_scratch);
    heap_release(heap, ON_DEVICE, &sharder->table_scratch);
    heap_release(heap, ON_DEVICE, &sharder->row_scratch);
    heap_release(heap, ON_HOST, &sharder->storage);
    return status;
}

static const struct team_calls team_calls = {.meet = meet_ranks,
                                             .agree = agree_with_ranks,
                                             .run = run_together,
                                             .share_weights = share_tensors,
                                             .pass = pass,
                                             .leave = leave};

/* The sharder's arrays follow it in one block. */
static size_t lay_out(struct sharder *sharder, char *memory) {
    const int64_t entries = (int64_t)sharder->link.size + 1;
    struct carver carver = {.memory = memory};
    carve(&carver, 1, sizeof *sharder);
    sharder->link.sends = carve(&carver, entries, sizeof(optim_message));
    sharder->link.receives = carve(&carver, entries, sizeof(optim_message));
    sharder->link.round_sends = carve(&carver, entries, sizeof(optim_message));
    sharder->link.round_receives = carve(&carver, entries, sizeof(optim_message));
    sharder->starts = carve(&carver, entries, sizeof *sharder->starts);
    sharder->other_starts = carve(&carver, entries, sizeof *sharder->other_starts);
    sharder->addends = carve(&carver, entries, sizeof *sharder->addends);
    sharder->measurements = carve(&carver, entries, sizeof *sharder->measurements);
    return carver.used;
}

static optim_status take_options(struct sharder *sharder, const optim_shard_options *options) {
    const optim_shard_options defaults = {OPTIM_SHARD_OPTIONS_INIT};
    if (!options)
        options = &defaults;
    TRY(CHECK_STRUCT(options, optim_shard_options));
    TRY(check_count("bucket_bytes", options->bucket_bytes, INT64_MAX));
    TRY(check_count("buckets_in_flight", options->buckets_in_flight, OPTIM_LANES));
    int64_t bytes = divide_up(options->bucket_bytes ? options->bucket_bytes : DEFAULT_BUCKET_BYTES,
                              sharder->link.size);
    if (!options->bucket_bytes && bytes < LEAST_DEFAULT_MESSAGE_BYTES)
        bytes = LEAST_DEFAULT_MESSAGE_BYTES;
    sharder->link.message_bytes =
        round_up((size_t)lesser(bytes, MOST_MESSAGE_BYTES), MESSAGE_UNIT_BYTES);
    sharder->lane_count = options->buckets_in_flight ? options->buckets_in_flight : DEFAULT_LANES;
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
    draft->plan->team = (struct team){.calls = &team_calls,
                                      .sharder = sharder,
                                      .rank = draft->link.rank,
                                      .size = draft->link.size};
}

optim_status optim_create_sharded(const optim_collectives *collectives,
                                  const optim_shard_options *options, optim_context *context,
                                  const optim_config *config, optim_optimizer **optimizer) {
    struct sharder draft = {0};
    optim_optimizer *made = NULL;
    TRY(open_link(&draft.link, collectives));
    const optim_status own = optimizer ? build(&draft, options, context, config, &made)
                                       : FAIL(OPTIM_ERROR_INVALID, "optimizer is NULL");
    const struct call call = {.kind = CREATING,
                              .arguments = draft.link.message_bytes + (size_t)draft.lane_count};
    const optim_status all =
        roll_call(&draft.link, &(struct answer){.status = own, .plan = draft.plan, .call = &call});
    if (own == OPTIM_OK && all == OPTIM_OK) {
        install(&draft);
        *optimizer = made;
        return OPTIM_OK;
    }
    close_link(&draft.link);
    if (draft.plan)
        heap_release(&draft.plan->engine.heap, ON_HOST, &draft.storage);
    (void)optim_destroy(made);
    return all;
}
