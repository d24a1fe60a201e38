/* How ranks on GPUs open a collective call.
 *
 * A comparison in full reads every step count from the device, and so is kept for when something
 * has changed. Otherwise each rank only sends a summary, of the same size in every call. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "core/step/work.h"
#include "dist/consistency/consistency.h"
#include "dist/consistency/digests.h"
#include "dist/sharder.h"

/* Never 0, which marks a free place. */
static uint64_t entry_for(uint64_t signature) {
    return signature | UINT64_C(1) << 63;
}

/* Its own, or the free one that it would get. */
static uint64_t *place_of(const struct agreed_signatures *agreed, uint64_t signature) {
    uint64_t index = signature % AGREED_PLACES;
    while (agreed->places[index] != 0 && agreed->places[index] != entry_for(signature))
        index = (index + 1) % AGREED_PLACES;
    return &agreed->places[index];
}

static bool is_agreed(const struct agreed_signatures *agreed, uint64_t signature) {
    return *place_of(agreed, signature) != 0;
}

static void note_agreed(struct agreed_signatures *agreed, uint64_t signature) {
    if (is_agreed(agreed, signature))
        return;
    if (agreed->count++ == MOST_AGREED_SIGNATURES) {
        memset(agreed->places, 0, AGREED_PLACES * sizeof *agreed->places);
        agreed->count = 1;
    }
    *place_of(agreed, signature) = entry_for(signature);
}

static bool has_work(const struct rank_status *own) {
    return own->status == OPTIM_OK && own->call && reads_gradients(own->call);
}

/* Whether a summary says all that the other ranks need to know. */
static bool is_routine(const struct sharder *sharder, const struct rank_status *own) {
    return has_work(own) && sharder->first_unsynced == next_id_of(sharder->opt);
}

static uint64_t signature_of(const struct rank_status *own) {
    return has_work(own) ? scrambled(mixed(digest_signature(own->opt, own->call), own->reuses)) : 0;
}

static optim_status summarize(struct sharder *sharder, const struct rank_status *own,
                              struct summary summary) {
    return gpu_of(sharder)->summarize(view_of(sharder->opt),
                                      has_work(own) ? work_of(sharder->opt) : NULL,
                                      has_work(own) ? own->call->given : NULL, summary,
                                      sharder->summaries, sharder->comm.rank, sharder->comm.size);
}

static optim_status read_summary(struct sharder *sharder, const struct rank_status *own,
                                 struct summary *summary) {
    const struct device *device = device_of(sharder->opt);
    TRY(device->backend->refuse_capture(device,
                                        "make a collective call that waits for the other ranks"));
    if (!has_work(own))
        return OPTIM_OK;
    TRY(summarize(sharder, own, (struct summary){.signature = signature_of(own)}));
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
        struct spread signature, values;
    } all = {
        !is_routine(sharder, own), {0}, spread_of(summary.signature), spread_of(summary.values)};
    for (int bit = 0; bit < REASON_BITS; bit++)
        all.reasons[bit] = summary.skip_reasons & 1U << bit;
    TRY(MAXIMUM_OF(&sharder->comm, all));
    if (all.is_unusual || differs(all.signature) || differs(all.values))
        TRY(compare_ranks(&sharder->comm, own));
    if (!has_work(own))
        return OPTIM_OK;

    struct verdict verdict = {0};
    for (int bit = 0; bit < REASON_BITS; bit++)
        verdict.skip_reasons |= (uint32_t)all.reasons[bit];
    verdict.found.bad_indices = (verdict.skip_reasons & OPTIM_SKIP_BAD_INDEX) != 0;
    return abort_on_error(&sharder->comm, device_copy(device_of(sharder->opt), sharder->verdict,
                                                      &verdict, sizeof verdict));
}

static optim_status queue_verdict(struct sharder *sharder, const struct rank_status *own,
                                  struct summary summary) {
    struct communicator *comm = &sharder->comm;
    struct signals *signals = comm->signals.memory;
    TRY(check_exchanges(comm));
    TRY(summarize(sharder, own, summary));
    TRY(all_gather(comm, (struct partition){sharder->summaries, NULL, sizeof summary}));
    return gpu_of(sharder)->judge(device_of(sharder->opt), sharder->summaries, comm->rank,
                                  comm->size, sharder->verdict, &signals->alarm);
}

/* That rank has queued exchanges that this one cannot match, and its alarm will stop them. */
static optim_status abort_for(struct sharder *sharder, const struct rank_status *own,
                              int32_t rank) {
    if (own->status == OPTIM_OK && !own->leaves)
        set_error("this one has changed its tensors or options, or has made another call");
    if (!own->leaves)
        add_error_context(
            "the ranks have aborted, since rank %" PRId32 " has gone on with its step", rank);
    const optim_status aborted = abort_on_error(&sharder->comm, OPTIM_ERROR_TRANSPORT);
    return own->leaves ? OPTIM_OK : aborted;
}

static optim_status compare_in_stream(struct sharder *sharder, struct rank_status *own) {
    struct communicator *comm = &sharder->comm;
    const uint64_t signature = signature_of(own);
    const bool runs_ahead =
        is_routine(sharder, own) && !sharder->must_wait && is_agreed(&sharder->agreed, signature);
    const struct summary summary = {.signature = signature,
                                    .wait_mode = runs_ahead ? DOES_NOT_WAIT : WAITS_ON_HOST};
    struct verdict verdict;
    TRY(abort_on_error(comm, queue_verdict(sharder, own, summary)));
    if (runs_ahead)
        return OPTIM_OK;
    TRY(abort_on_error(
        comm, device_copy(device_of(sharder->opt), &verdict, sharder->verdict, sizeof verdict)));
    TRY(check_exchanges(comm));
    if (verdict.first_running_ahead >= 0)
        return abort_for(sharder, own, verdict.first_running_ahead);
    TRY(compare_ranks(comm, own));
    if (has_work(own))
        note_agreed(&sharder->agreed, signature);
    return OPTIM_OK;
}

/* No rank can wait now. A refusal has queued nothing for the others, and every replay compares. */
static optim_status compare_in_graph(struct sharder *sharder, const struct rank_status *own) {
    const struct device *device = device_of(sharder->opt);
    TRY(own->status);
    if (sharder->compares_every_call)
        return device->backend->refuse_capture(device, "honour compare_every_call");
    if (!is_routine(sharder, own))
        return device->backend->refuse_capture(
            device, has_work(own) ? "share new weights (call optim_prepare first)"
                                  : "make a collective call that waits for the other ranks");
    if (sharder->must_wait)
        return device->backend->refuse_capture(
            device, "learn the other ranks' row counts (give each sparse tensor max_rows)");
    /* With a signature of its own, since NCCL forbids a replay to meet a plain call. */
    const struct summary summary = {.signature = ~signature_of(own), .wait_mode = DOES_NOT_WAIT};
    return abort_on_error(&sharder->comm, queue_verdict(sharder, own, summary));
}

optim_status compare_gpus(struct sharder *sharder, struct rank_status *own) {
    bool capturing = false;
    if (!sharder->comm.is_open)
        return compare_ranks(&sharder->comm, own);
    if (!is_queued(&sharder->comm))
        return compare_on_hosts(sharder, own);
    const optim_status asked = gpu_of(sharder)->is_capturing(device_of(sharder->opt), &capturing);
    TRY(asked == OPTIM_ERROR_IN_GRAPH ? asked : abort_on_error(&sharder->comm, asked));
    if (capturing)
        return compare_in_graph(sharder, own);
    return sharder->compares_every_call ? compare_on_hosts(sharder, own)
                                        : compare_in_stream(sharder, own);
}
