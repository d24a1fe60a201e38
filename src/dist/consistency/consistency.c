#include "dist/consistency/consistency.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "dist/consistency/digests.h"

/* Ranks count down from the process group's size here, so that the lowest wins and 0 is nobody. */
struct findings {
    int64_t failing, leaving, skips, lacks_averages;
    struct spread topics[TOPICS];
};

static optim_status share_failure(struct communicator *comm, int32_t rank, optim_status status) {
    struct {
        int64_t status;
        int64_t text[MESSAGE_BYTES / sizeof(int64_t)];
    } failure = {status, {0}};
    if (rank == comm->rank)
        (void)snprintf((char *)failure.text, sizeof failure.text, "%s", error_text());
    for (size_t i = 0; rank != comm->rank && i < sizeof failure.text / sizeof(int64_t); i++)
        failure.text[i] = failure.status = INT64_MIN;
    TRY(MAXIMUM_OF(comm, failure));
    return FAIL(failure.status, "rank %" PRId32 ": %s", rank, (const char *)failure.text);
}

/* Sets the error if one of a topic's words differs. */
static optim_status find_detail(struct communicator *comm, const struct rank_status *own,
                                enum topic topic) {
    enum { BATCH = 256 };
    const int64_t count = detail_count(own->opt, topic);
    for (int64_t first = 0; first < count; first += BATCH) {
        const int64_t here = lesser(count - first, BATCH);
        struct spread words[BATCH] = {0};
        for (int64_t i = 0; i < here; i++)
            words[i] = spread_of(detail_word(own->opt, own->call, topic, first + i));
        TRY(MAXIMUM_OF(comm, words));
        for (int64_t i = 0; i < here; i++)
            if (differs(words[i])) {
                explain_detail(own->opt, topic, first + i);
                return OPTIM_ERROR_MISMATCH;
            }
    }
    return OPTIM_OK;
}

static optim_status explain(struct communicator *comm, const struct rank_status *own,
                            enum topic topic, struct spread spread) {
    static const char *const calls[] = {[CREATING] = "optim_create_sharded",
                                        [PREPARING] = "optim_prepare",
                                        [STEPPING] = "optim_step",
                                        [MEASURING] = "optim_measure",
                                        [APPLYING] = "optim_apply",
                                        [SAVING] = "optim_save",
                                        [LOADING] = "optim_load",
                                        [USING_EMA] = "optim_use_ema"};
    if (topic == CALL_KIND)
        return FAIL(OPTIM_ERROR_MISMATCH,
                    "one rank called %s and another %s, but all must make each collective call",
                    calls[~spread.least_inverted], calls[spread.most]);
    if (topic == GROUP_COUNT || topic == TENSOR_COUNT)
        return FAIL(OPTIM_ERROR_MISMATCH, "the ranks disagree on %s: from %" PRId64 " to %" PRId64,
                    topic_name(topic), ~spread.least_inverted, spread.most);
    if (topic == GROUPS || topic == TENSORS)
        TRY(find_detail(comm, own, topic));
    return FAIL(OPTIM_ERROR_MISMATCH, "the ranks disagree on %s", topic_name(topic));
}

optim_status compare_ranks(struct communicator *comm, struct rank_status *own) {
    const int32_t own_mark = comm->size - comm->rank;
    uint64_t words[TOPICS] = {0};
    /* A closed communicator must not hide why it was closed. */
    if (!comm->is_open && own->status != OPTIM_OK)
        return own->status;
    if (own->call && own->status == OPTIM_OK)
        own->status = digest_call(own->opt, own->call, own->first_new_id, words);
    struct findings all = {.failing = own->status != OPTIM_OK ? own_mark : 0,
                           .leaving = own->leaves ? own_mark : 0,
                           .skips = own->skips,
                           .lacks_averages = !own->reuses};
    for (int topic = 0; topic < TOPICS; topic++)
        all.topics[topic] = spread_of(words[topic]);
    TRY(MAXIMUM_OF(comm, all));

    own->skips = all.skips != 0;
    own->reuses = !all.lacks_averages;
    if (all.leaving) {
        close_communicator(comm);
        if (own->leaves)
            return OPTIM_OK;
        return FAIL(OPTIM_ERROR_TRANSPORT, "rank %" PRId64 " has destroyed its optimizer",
                    comm->size - all.leaving);
    }
    if (all.failing)
        return share_failure(comm, comm->size - (int32_t)all.failing, own->status);
    for (int topic = 0; own->call && topic < TOPICS; topic++)
        if (differs(all.topics[topic]))
            return explain(comm, own, (enum topic)topic, all.topics[topic]);
    return OPTIM_OK;
}
