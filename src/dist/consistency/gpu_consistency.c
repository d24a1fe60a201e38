#include "dist/consistency/gpu_consistency.h"

#include <inttypes.h>

#include "base/error.h"
#include "core/step/work.h"
#include "dist/consistency/digests.h"

static bool has_work(const struct rank_status *own) {
    return own->status == OPTIM_OK && own->call && reads_gradients(own->call);
}

/* Whether a summary says all that the other ranks need to know. */
static bool is_routine(const struct sharder *sharder, const struct rank_status *own) {
    return has_work(own) && sharder->first_unsynced == plan_next_id(sharder->plan);
}

static uint64_t shape_of(const struct rank_status *own) {
    return has_work(own) ? scrambled(mixed(digest_shape(own->plan, own->call), own->reuses)) : 0;
}

static optim_status summarize(struct sharder *sharder, const struct rank_status *own,
                              struct summary summary) {
    return gpu_of(sharder)->summarize(plan_engine(sharder->plan),
                                      has_work(own) ? plan_work(sharder->plan) : NULL,
                                      has_work(own) ? own->call->given : NULL, summary,
                                      sharder->summaries, sharder->comm.rank, sharder->comm.size);
}

static optim_status read_summary(struct sharder *sharder, const struct rank_status *own,
                                 struct summary *summary) {
    const struct device *device = plan_device(sharder->plan);
    TRY(device->backend->refuse_capture(device,
                                        "make a joint call that waits for the other ranks"));
    if (!has_work(own))
        return OPTIM_OK;
    TRY(summarize(sharder, own, (struct summary){.shape = shape_of(own)}));
    return device_copy(device, summary, &sharder->summaries[sharder->comm.rank], sizeof *summary);
}

/* Every host waits, so all learn the same, even if a GPU has failed. */
static optim_status compare_on_hosts(struct sharder *sharder, struct rank_status *own) {
    enum { REASON_BITS = 8 };
    struct summary summary = {0};
    if (own->status == OPTIM_OK)
        own->status = read_summary(sharder, own, &summary);
    struct {
        int64_t is_unusual, reasons[REASON_BITS];
        struct spread shape, values;
    } all = {!is_routine(sharder, own), {0}, spread_of(summary.shape), spread_of(summary.values)};
    for (int bit = 0; bit < REASON_BITS; bit++)
        all.reasons[bit] = summary.skip_reasons & 1U << bit;
    TRY(MAXIMUM_OF(&sharder->comm, all));
    if (all.is_unusual || differs(all.shape) || differs(all.values))
        TRY(compare_ranks(&sharder->comm, own));
    if (!has_work(own))
        return OPTIM_OK;

    struct verdict verdict = {0};
    for (int bit = 0; bit < REASON_BITS; bit++)
        verdict.skip_reasons |= (uint32_t)all.reasons[bit];
    verdict.found.bad_indices = (verdict.skip_reasons & OPTIM_SKIP_BAD_INDEX) != 0;
    return or_part(&sharder->comm, device_copy(plan_device(sharder->plan), sharder->verdict,
                                               &verdict, sizeof verdict));
}

static optim_status queue_verdict(struct sharder *sharder, const struct rank_status *own,
                                  struct summary summary) {
    struct communicator *comm = &sharder->comm;
    struct signals *signals = comm->signals.memory;
    TRY(check_exchanges(comm));
    TRY(summarize(sharder, own, summary));
    TRY(all_gather(comm, (struct partition){sharder->summaries, NULL, sizeof summary}));
    return gpu_of(sharder)->judge(plan_device(sharder->plan), sharder->summaries, comm->rank,
                                  comm->size, sharder->verdict, &signals->alarm);
}

/* That rank has queued exchanges that this one cannot match, and its alarm will stop them. */
static optim_status part_from(struct sharder *sharder, const struct rank_status *own,
                              int32_t rank) {
    if (own->status == OPTIM_OK && !own->leaves)
        set_error("this one has changed its tensors or options, or has made another call");
    if (!own->leaves)
        add_error_context("the ranks have parted, since rank %" PRId32 " has gone on with its step",
                          rank);
    const optim_status parted = or_part(&sharder->comm, OPTIM_ERROR_TRANSPORT);
    return own->leaves ? OPTIM_OK : parted;
}

static optim_status compare_in_stream(struct sharder *sharder, struct rank_status *own) {
    struct communicator *comm = &sharder->comm;
    const uint64_t shape = shape_of(own);
    const bool goes_on =
        is_routine(sharder, own) && !sharder->must_wait && is_agreed(&sharder->agreed, shape);
    const struct summary summary = {.shape = shape, .course = goes_on ? GOES_ON : WAITS_ON_HOST};
    struct verdict verdict;
    TRY(or_part(comm, queue_verdict(sharder, own, summary)));
    if (goes_on)
        return OPTIM_OK;
    TRY(or_part(
        comm, device_copy(plan_device(sharder->plan), &verdict, sharder->verdict, sizeof verdict)));
    TRY(check_exchanges(comm));
    if (verdict.first_to_go_on >= 0)
        return part_from(sharder, own, verdict.first_to_go_on);
    TRY(compare_ranks(comm, own));
    if (has_work(own))
        note_agreed(&sharder->agreed, shape);
    return OPTIM_OK;
}

/* No rank can wait now. A refusal has queued nothing for the others, and every replay compares. */
static optim_status compare_in_graph(struct sharder *sharder, const struct rank_status *own) {
    const struct device *device = plan_device(sharder->plan);
    TRY(own->status);
    if (sharder->compares_every_call)
        return device->backend->refuse_capture(device, "honour compare_every_call");
    if (!is_routine(sharder, own))
        return device->backend->refuse_capture(
            device, has_work(own) ? "share new weights (call optim_prepare first)"
                                  : "make a joint call that waits for the other ranks");
    if (sharder->must_wait)
        return device->backend->refuse_capture(
            device, "learn the other ranks' row counts (give each sparse tensor max_rows)");
    /* With a shape of its own, since NCCL forbids a replay to meet a plain call. */
    const struct summary summary = {.shape = ~shape_of(own), .course = GOES_ON};
    return or_part(&sharder->comm, queue_verdict(sharder, own, summary));
}

optim_status compare_gpus(struct sharder *sharder, struct rank_status *own) {
    bool capturing = false;
    if (!sharder->comm.is_open)
        return compare_ranks(&sharder->comm, own);
    if (!is_queued(&sharder->comm))
        return compare_on_hosts(sharder, own);
    const optim_status asked =
        gpu_of(sharder)->is_capturing(plan_device(sharder->plan), &capturing);
    TRY(asked == OPTIM_ERROR_IN_GRAPH ? asked : or_part(&sharder->comm, asked));
    if (capturing)
        return compare_in_graph(sharder, own);
    return sharder->compares_every_call ? compare_on_hosts(sharder, own)
                                        : compare_in_stream(sharder, own);
}
