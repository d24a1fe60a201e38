/* Looking for blind spots, by replays with one hyperparameter changed. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "diagnosis.h"
#include "program.h"

/* These undo a tenth less and a tenth more. So if a trace states a value that is a tenth off, one
 * of them gives the true value, and that cannot fit clearly worse. */
static const double factors[] = {1 / 0.9, 1 / 1.1};

static const struct probe {
    const char *entry;
    bool is_a_beta;
    double for_zero; /* what is tried where the trace has 0, which no factor changes */
} probes[] = {{"lr", false, 0},
              {"weight_decay", false, 0.01},
              {"beta1", true, 0.1},
              {"beta2", true, 0.1},
              {"ema_decay", true, 0}};

_Static_assert(COUNT_OF(probes) <= MOST_BLIND_SPOTS, "there must be room for all");

/* Twice as far, in any buffer. The margin keeps luck from doing that in a small tensor, and luck
 * does not give a larger one all the recorded bits. */
static bool is_clearly_worse(const double changed[RESULTS], const double given[RESULTS],
                             int64_t count) {
    bool is_exact = count >= 64;
    for (int k = 0; k < RESULTS; k++)
        is_exact &= given[k] == 0;
    const double margin = is_exact ? 0 : 0.25;
    for (int k = 0; k < RESULTS; k++)
        if (changed[k] > 4 * given[k] + margin)
            return true;
    return false;
}

/* A run in f64 does not answer for a narrower one beside it. A change of lr lasts, so it must still
 * show at the end, or the allowances have outgrown the later steps. */
static bool fits_clearly_worse(const struct traced *tensor, struct change change,
                               const struct fit *changed, const struct fit *given) {
    const bool must_last = strcmp(change.scaled, "lr") == 0;
    for (int in = 0; in < PRECISIONS; in++) {
        if (!tensor->results[in][OF_WEIGHTS])
            continue;
        if (!is_clearly_worse(changed->misfits[in], given->misfits[in], tensor->count) ||
            (must_last &&
             !is_clearly_worse(changed->last_misfits[in], given->last_misfits[in], tensor->count)))
            return false;
    }
    return true;
}

/* A tensor that one of the probes bears on. */
struct candidate {
    const struct traced *tensor;
    double *values; /* of the hyperparameter, by step; NaN where it has no gradient */
    bool shows_the_change;
};

static int by_size(const void *a, const void *b) {
    const struct traced *first = ((const struct candidate *)a)->tensor;
    const struct traced *second = ((const struct candidate *)b)->tensor;
    if (first->count != second->count)
        return first->count < second->count ? -1 : 1;
    return (first > second) - (first < second);
}

static int64_t compared_steps(const struct trace *trace) {
    return trace->checkpoints[trace->checkpoint_count - 1];
}

/* Smallest first, since they cost least to replay. Returns how many there are. */
static int list_candidates(const struct trace *trace, const char *entry,
                           struct candidate *candidates) {
    int count = 0;
    for (const struct traced *tensor = trace->tensors;
         tensor < trace->tensors + trace->tensor_count; tensor++) {
        const bool has_average =
            tensor->results[AS_RECORDED][OF_EMA] || tensor->results[IN_F64][OF_EMA];
        if (tensor->count == 0 || (strcmp(entry, "ema_decay") == 0 && !has_average))
            continue;
        double *values = option_by_step(trace, tensor, entry);
        bool is_stepped = false;
        for (int64_t step = 0; step < compared_steps(trace); step++)
            is_stepped |= !isnan(values[step]);
        if (is_stepped)
            candidates[count++] = (struct candidate){tensor, values, false};
        else
            free(values);
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_size);
    return count;
}

/* A tensor answers for those with its formats and its values, as in one group. Otherwise a bias
 * that starts at zero, and so shows no decay, would leave every model in doubt. */
static bool answers_for(const struct trace *trace, const struct candidate *witness,
                        const struct candidate *other) {
    const optim_tensor *a = &witness->tensor->formats, *b = &other->tensor->formats;
    if (!witness->shows_the_change || a->dtype != b->dtype ||
        a->master_format != b->master_format || a->moment1_format != b->moment1_format ||
        a->moment2_format != b->moment2_format)
        return false;
    for (int64_t step = 0; step < compared_steps(trace); step++)
        if (!isnan(other->values[step]) && witness->values[step] != other->values[step])
            return false;
    return true;
}

static bool is_answered_for(const struct trace *trace, const struct candidate *candidates,
                            int count, const struct candidate *candidate) {
    for (int i = 0; i < count; i++)
        if (answers_for(trace, &candidates[i], candidate))
            return true;
    return false;
}

/* The largest tensor for which the change goes unseen, or NULL. */
static const struct traced *blind_to(const struct replay *replay, const struct fit *fits,
                                     struct candidate *candidates, int count,
                                     struct change change) {
    const struct trace *trace = replay->trace;
    for (int i = 0; i < count; i++) {
        struct candidate *each = &candidates[i];
        struct findings unused = {0};
        each->shows_the_change = false;
        if (is_answered_for(trace, candidates, i, each))
            continue;
        const struct fit fit =
            replay_tensor(replay, each->tensor, change, replay->host, 1, &unused);
        each->shows_the_change =
            fits_clearly_worse(each->tensor, change, &fit, &fits[each->tensor - trace->tensors]);
    }
    for (int i = count - 1; i >= 0; i--)
        if (!is_answered_for(trace, candidates, count, &candidates[i]))
            return candidates[i].tensor;
    return NULL;
}

int find_blind_spots(const struct replay *replay, const struct fit *fits,
                     struct blind_spot found[MOST_BLIND_SPOTS]) {
    struct candidate *candidates = allocate(replay->trace->tensor_count, sizeof *candidates);
    int spots = 0;
    for (const struct probe *probe = probes; probe < probes + COUNT_OF(probes); probe++) {
        const int count = list_candidates(replay->trace, probe->entry, candidates);
        /* A trace in which nothing is stepped shows nothing. */
        const struct traced *blind = count == 0 && probe == probes ? replay->trace->tensors : NULL;
        for (int i = 0; i < COUNT_OF(factors) && !blind; i++)
            blind = blind_to(replay, fits, candidates, count,
                             (struct change){.scaled = probe->entry,
                                             .factor = factors[i],
                                             .is_a_beta = probe->is_a_beta,
                                             .for_zero = probe->for_zero});
        if (blind)
            found[spots++] = (struct blind_spot){probe->entry, blind};
        for (int i = 0; i < count; i++)
            free(candidates[i].values);
    }
    free(candidates);
    return spots;
}
