#include "dist/options.h"

#include "base/check.h"
#include "core/tensors/names.h"

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
    DEFAULT_LANES = 3,
    DEFAULT_TIMEOUT_SECONDS = 1800,
    /* Whole blocks of any dtype. */
    MESSAGE_UNIT_BYTES = BLOCK_ELEMENTS * sizeof(double)
};

/* In bytes. With many ranks the default bucket grows, or latency would dominate its messages. */
struct sizing {
    int64_t default_bucket, least_default_message, most_message;
    size_t packed_share, small_share; /* of a message */
};

/* A bucket stays in the cache. Packing costs a copy and a second buffer, so little is packed. MPI
 * counts in an int. */
static const struct sizing for_cpu = {MIB, 32L * KIB, 1024L * MIB, 4, 4};

/* Every exchange makes the host wait, and messages may need pinned memory from the start. */
static const struct sizing for_waiting_gpu = {8L * MIB, 256L * KIB, 16L * MIB, 1, 2};

/* NCCL starts a thread for each exchange, which takes about as long as 32 MiB takes to cross
 * NVLink. A bucket must take longer than that. Packing is cheap. */
static const struct sizing for_queued_gpu = {64L * MIB, MIB, 1024L * MIB, 1, 2};

enum { RANKS_AT_ONCE = 256 };

/* A maximum over zeros gathers the ranks' names, and needs no memory that could run out. */
static optim_status count_on_own_machine(struct communicator *comm, int32_t *count) {
    const char *name = comm->collectives.machine;
    const int64_t own = name ? (int64_t)(hash_name(name) >> 1) : 0;
    *count = 0;
    for (int64_t first = 0; first < comm->size; first += RANKS_AT_ONCE) {
        const int64_t ranks = lesser(comm->size - first, RANKS_AT_ONCE);
        int64_t machines[RANKS_AT_ONCE] = {0};
        if (comm->rank >= first && comm->rank < first + ranks)
            machines[comm->rank - first] = own;
        TRY(all_reduce_maximum(comm, machines, (size_t)ranks));
        for (int64_t index = 0; index < ranks; index++)
            *count += machines[index] == own;
    }
    return OPTIM_OK;
}

optim_status find_shared_machines(struct communicator *comm, bool *are_shared) {
    int32_t count = 0;
    *are_shared = false;
    if (!is_queued(comm))
        return OPTIM_OK;
    TRY(count_on_own_machine(comm, &count));
    int64_t is_alone_or_with_all = count == 1 || count == comm->size;
    TRY(all_reduce_maximum(comm, &is_alone_or_with_all, 1));
    *are_shared = !is_alone_or_with_all;
    return OPTIM_OK;
}

static bool has_native_collectives(const struct communicator *comm) {
    return is_queued(comm) && comm->collectives.start_reduce_scatter &&
           comm->collectives.start_all_gather;
}

static optim_status check_options(const struct communicator *comm,
                                  const optim_shard_options *options, bool on_gpu) {
    TRY(check_count("bucket_bytes", options->bucket_bytes, INT64_MAX));
    TRY(check_count("buckets_in_flight", options->buckets_in_flight, OPTIM_LANES));
    if (!(options->timeout_seconds >= 0))
        return FAIL(OPTIM_ERROR_INVALID, "timeout_seconds is %g, but must be at least 0",
                    options->timeout_seconds);
    if (is_queued(comm) && !on_gpu)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "this transport needs a context on a GPU");
    TRY(check_enum("sum_order", "optim_sum_order", (int)options->sum_order,
                   OPTIM_SUM_IN_RANK_ORDER));
    if (options->native_collectives && options->sum_order == OPTIM_SUM_IN_RANK_ORDER)
        return FAIL(OPTIM_ERROR_INVALID,
                    "native_collectives cannot sum in rank order, as sum_order asks");
    if (options->native_collectives && !has_native_collectives(comm))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "native_collectives is set, but this transport has none");
    return OPTIM_OK;
}

optim_status take_options(struct sharder *sharder, const optim_shard_options *options,
                          bool on_gpu) {
    struct communicator *comm = &sharder->comm;
    const struct sizing *for_gpu = is_queued(comm) ? &for_queued_gpu : &for_waiting_gpu;
    const struct sizing *sizing = on_gpu ? for_gpu : &for_cpu;
    TRY(check_options(comm, options, on_gpu));
    int64_t bytes = divide_up(
        options->bucket_bytes ? options->bucket_bytes : sizing->default_bucket, comm->size);
    if (!options->bucket_bytes && bytes < sizing->least_default_message)
        bytes = sizing->least_default_message;
    comm->message_bytes = round_up((size_t)lesser(bytes, sizing->most_message), MESSAGE_UNIT_BYTES);
    const bool widens = !options->native_collectives && options->sum_order == OPTIM_SUM_FASTEST &&
                        sharder->shares_machines && has_native_collectives(comm);
    sharder->limits = (struct bucket_limits){.any = comm->message_bytes,
                                             .packed = comm->message_bytes / sizing->packed_share,
                                             .small = comm->message_bytes / sizing->small_share,
                                             .is_native = options->native_collectives || widens,
                                             .widens = widens};
    sharder->lane_count = options->buckets_in_flight ? options->buckets_in_flight : DEFAULT_LANES;
    sharder->compares_every_call = is_queued(comm) && options->compare_every_call;
    return OPTIM_OK;
}

double timeout_of(const optim_shard_options *options) {
    return options->timeout_seconds > 0 ? options->timeout_seconds
                                        : (double)DEFAULT_TIMEOUT_SECONDS;
}

uint64_t digest_options(const struct sharder *sharder) {
    return mixed(mixed(sharder->comm.message_bytes, (uint64_t)sharder->lane_count),
                 sharder->limits.is_native + 2U * sharder->compares_every_call +
                     4U * is_queued(&sharder->comm) + 8U * sharder->limits.widens);
}
