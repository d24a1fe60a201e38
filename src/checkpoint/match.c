#include "checkpoint/match.h"

#include <string.h>

#include "checkpoint/decode.h"
#include "core/check.h"
#include "core/formats.h"
#include "core/shards.h"

struct matcher {
    const struct loader *loader;
    const struct device_tensor *tensor;
    const struct host_tensor *host;
    const char *key;
    struct match *match;
    bool described; /* by our own metadata */
};

static optim_status differs(const char *what, int64_t saved, int64_t ours, const char *hint) {
    if (saved == ours)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_MISMATCH, "its %s is %" PRId64 ", but %" PRId64 " in the file%s", what,
                ours, saved, hint);
}

static optim_status match_settings(struct matcher *matcher) {
    const struct device_tensor *tensor = matcher->tensor;
    const struct host_tensor *host = matcher->host;
    const char *value = find_metadata(&matcher->loader->source.header, TENSOR_PREFIX, matcher->key);
    struct tensor_settings saved;
    matcher->match->settings = tensor_settings_of(tensor, host);
    matcher->described = value != NULL;
    if (!value)
        return OPTIM_OK;
    TRY(parse_settings(value, tensor_fields, &saved));
    TRY(differs("count", saved.count, tensor->count, ""));
    TRY(differs("first_element", saved.first_element, host->first_element, ""));
    if (!restores_hyperparameters(matcher->loader))
        return OPTIM_OK;
    TRY(differs("group", saved.group, tensor->group, KEEP_HINT));
    if (check_non_negative("lr_scale", saved.lr_scale) != OPTIM_OK)
        return OPTIM_ERROR_BAD_FILE;
    if (!saved.noise_key)
        saved.noise_key = host->noise_key;
    matcher->match->settings = saved;
    return OPTIM_OK;
}

static bool can_hold(int kind, int dtype) {
    switch (kind) {
    case MOMENT1:
    case MOMENT2:
        return is_real(dtype) || dtype == DTYPE_U8;
    case MASTER:
        return dtype == OPTIM_F32 || dtype == DTYPE_I16 || dtype == DTYPE_I8;
    case MOMENT1_BASES:
    case MOMENT2_BASES:
        return dtype == DTYPE_U8;
    case ROW_STEPS:
        return dtype == DTYPE_I64;
    case STEP:
        return is_real(dtype) || dtype == DTYPE_I64 || dtype == DTYPE_I32;
    default:
        return is_real(dtype);
    }
}

/* A flat list fits any shape of its size, since a tensor need not tell its shape. */
static bool has_other_shape(const struct entry *entry, const struct host_tensor *host) {
    return entry->dims > 1 && host->dims > 1 &&
           (entry->dims != host->dims ||
            memcmp(entry->shape, host->shape, (size_t)host->dims * sizeof *host->shape) != 0);
}

static struct entry *find_part(const struct matcher *matcher, int kind) {
    return find_entry(&matcher->loader->source.header, matcher->key, suffix_of(kind));
}

static optim_status take(const struct matcher *matcher, int kind) {
    struct entry *entry = find_part(matcher, kind);
    if (!entry)
        return FAIL(OPTIM_ERROR_MISMATCH, "the file lacks its %s%s",
                    kind == WEIGHTS ? "weights" : suffix_of(kind) + 1,
                    kind == MOMENT2_MAX ? "; maximum_from_moment2 starts it from v" : "");
    const struct quoted name = quote(entry->name);
    const int64_t count = part_count(matcher->tensor, kind);
    if (entry->claimed)
        return FAIL(OPTIM_ERROR_MISMATCH, "names collide: another tensor takes %s too", name.text);
    if (!can_hold(kind, entry->dtype))
        return FAIL(OPTIM_ERROR_MISMATCH, "%s cannot be of dtype %s", name.text,
                    quote(entry->dtype_name).text);
    if (entry->count != count)
        return FAIL(OPTIM_ERROR_MISMATCH, "%s has %" PRId64 " elements, but must have %" PRId64,
                    name.text, entry->count, count);
    if (is_elementwise(kind) && has_other_shape(entry, matcher->host))
        return FAIL(OPTIM_ERROR_MISMATCH, "%s has another shape", name.text);
    entry->claimed = true;
    matcher->match->entries[kind] = entry;
    return OPTIM_OK;
}

static optim_status take_moment(const struct matcher *matcher, int moment) {
    TRY(take(matcher, moment));
    return matcher->match->entries[moment]->dtype == DTYPE_U8 ? take(matcher, bases_of(moment))
                                                              : OPTIM_OK;
}

/* It is of use to a master, or to weights that are wider than the file's. */
static optim_status take_master(const struct matcher *matcher) {
    const struct entry *weights = matcher->match->entries[WEIGHTS];
    const int dtype = weights ? weights->dtype : matcher->tensor->layout.weights;
    const bool wanted =
        uses(matcher->tensor->layout, MASTER) || dtype != matcher->tensor->layout.weights;
    if (!wanted || !find_part(matcher, MASTER))
        return OPTIM_OK;
    TRY(take(matcher, MASTER));
    const struct entry *master = matcher->match->entries[MASTER];
    if (dtype == OPTIM_BF16 || (dtype == OPTIM_F16 && master->dtype == OPTIM_F32))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_MISMATCH, "a master of %s does not go with weights of %s",
                master->dtype_name, dtype_name(dtype));
}

static optim_status take_state(const struct matcher *matcher) {
    const struct layout layout = matcher->tensor->layout;
    TRY(take_moment(matcher, MOMENT2));
    /* Our own file lacks m only if the tensor had none. */
    if (uses(layout, MOMENT1) && (!matcher->described || find_part(matcher, MOMENT1)))
        TRY(take_moment(matcher, MOMENT1));
    if (layout.amsgrad &&
        (!matcher->loader->options->maximum_from_moment2 || find_part(matcher, MOMENT2_MAX)))
        TRY(take(matcher, MOMENT2_MAX));
    if (row_step_bytes(matcher->tensor))
        TRY(take(matcher, ROW_STEPS));
    TRY(take_master(matcher));
    TRY(take(matcher, STEP));
    return decode_step(&matcher->loader->source, matcher->match->entries[STEP],
                       &matcher->match->step);
}

optim_status match_tensor(const struct loader *loader, int32_t id, struct match *match) {
    const struct plan *plan = loader->plan;
    const optim_config *configs = loader->configs.memory;
    const struct device_tensor global = unsharded_tensor(plan, id);
    struct digits digits;
    struct matcher matcher = {.loader = loader,
                              .tensor = &global,
                              .host = &plan->host_tensors[id],
                              .key = key_of(plan, id, &digits),
                              .match = match};
    TRY(match_settings(&matcher));
    if (check_beta1_for(matcher.tensor->layout.moment1, configs[matcher.tensor->group].beta1) !=
        OPTIM_OK)
        return OPTIM_ERROR_MISMATCH;

    const bool has_saved_state =
        find_part(&matcher, STEP) || find_part(&matcher, MOMENT1) || find_part(&matcher, MOMENT2);
    if (!has_saved_state && !matcher.described && !matcher.host->frozen)
        return FAIL(OPTIM_ERROR_MISMATCH, "it is missing from the file");
    if (loader->options->weights)
        TRY(take(&matcher, WEIGHTS));
    return has_saved_state ? take_state(&matcher) : OPTIM_OK;
}
