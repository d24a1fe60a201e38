#include "checkpoint/match.h"

#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "checkpoint/checksum.h"
#include "checkpoint/decode.h"
#include "core/state/formats.h"
#include "core/tensors/describe.h"
#include "core/tensors/shards.h"

struct matcher {
    const struct loader *loader;
    struct device_tensor *tensor; /* with the file's count, once that is known */
    const struct host_tensor *host;
    const char *key;
    struct match *match;
    struct entry *parts[ALL_BUFFER_KINDS]; /* all that the file has under its key */
    bool described;                        /* by our own metadata */
    struct tensor_settings saved;          /* if it is described */
};

static optim_status differs(const char *what, int64_t saved, int64_t ours, const char *hint) {
    if (saved == ours)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_MISMATCH, "its %s is %" PRId64 ", but %" PRId64 " in the file%s", what,
                ours, saved, hint);
}

static const char *growth_hint(const struct matcher *matcher) {
    return matcher->loader->options->allow_growth ? ""
                                                  : "; if it has gained rows, set allow_growth";
}

static optim_status match_settings(struct matcher *matcher) {
    const struct device_tensor *tensor = matcher->tensor;
    const struct host_tensor *host = matcher->host;
    const char *value = find_metadata(&matcher->loader->source.header, TENSOR_PREFIX, matcher->key);
    struct tensor_settings saved;
    matcher->match->settings = settings_of(tensor, host);
    matcher->described = value != NULL;
    if (!value)
        return OPTIM_OK;
    TRY(parse_settings(value, tensor_fields, &saved));
    matcher->saved = saved;
    TRY(differs("count", saved.count, tensor->count,
                saved.count < tensor->count ? growth_hint(matcher) : ""));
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

static void find_parts(struct matcher *matcher) {
    const struct source *source = &matcher->loader->source;
    const size_t length = strlen(matcher->key);
    size_t end = 0;
    const size_t first = find_entries_under(&source->header, matcher->key, &end);
    matcher->parts[WEIGHTS] = find_entry(&source->header, matcher->key, "");
    for (int buffer = FIRST_STATE; buffer < ALL_BUFFER_KINDS; buffer++) {
        if (!is_saved(buffer) ||
            (source->is_ours && source->version < (uint64_t)first_version_with(buffer)))
            continue;
        const char *suffix = suffix_of(buffer);
        for (size_t i = first; i < end; i++) {
            struct entry *entry = &source->header.entries[i];
            if (!entry->is_weights && strcmp(entry->name + length, suffix) == 0)
                matcher->parts[buffer] = entry;
        }
    }
}

static struct quoted name_of_part(const struct matcher *matcher, int buffer) {
    char name[QUOTED_BYTES + 2];
    (void)snprintf(name, sizeof name, "%s%s", matcher->key, suffix_of(buffer));
    return quote(name);
}

/* 0 if the file does not tell, as for a flat list. */
static int64_t saved_row_width(const struct matcher *matcher, const struct entry *entry) {
    const struct entry *each_row = matcher->parts[ROW_STEPS];
    const int64_t rows = each_row ? each_row->count : entry->dims > 1 ? entry->shape[0] : 0;
    return rows > 0 ? entry->count / rows : 0;
}

/* A flat list on either side fits any shape of its size. The first extent follows from the others
 * and the count. */
static optim_status check_rows(const struct matcher *matcher, const struct entry *entry) {
    const struct host_tensor *host = matcher->host;
    const int64_t saved = saved_row_width(matcher, entry), count = host->global.count;
    int64_t own = matcher->tensor->row_width;
    if (entry->dims > 1 && host->dims > 1) {
        const bool is_table = entry->dims == 2 && own == entry->shape[1];
        if (is_table || (entry->dims == host->dims &&
                         memcmp(entry->shape + 1, host->shape + 1,
                                (size_t)(host->dims - 1) * sizeof *host->shape) == 0))
            return OPTIM_OK;
        return FAIL(OPTIM_ERROR_MISMATCH, "%s has another shape", quote(entry->name).text);
    }
    if (!own && host->dims > 1 && count > 0)
        own = count / host->shape[0];
    if (saved > 1 && !own && entry->count < count)
        return FAIL(OPTIM_ERROR_MISMATCH,
                    "%s has rows of %" PRId64 " elements: give the tensor's shape, to show that "
                    "it has more rows and not wider ones",
                    quote(entry->name).text, saved);
    return saved && own ? differs("row width", saved, own, "") : OPTIM_OK;
}

/* The format of a kind of state in the file; 0 if the file should name it and does not. */
static int saved_format(const struct matcher *matcher, int buffer, int dtype) {
    const struct source *source = &matcher->loader->source;
    const struct tensor_settings *saved = &matcher->saved;
    if (source->is_ours && source->version >= THIRD_VERSION && buffer <= MASTER)
        return (int)(buffer == MASTER    ? saved->master_format
                     : buffer == MOMENT1 ? saved->moment1_format
                                         : saved->moment2_format);
    const bool is_stochastic = matcher->described
                                   ? saved->stochastic_master
                                   : matcher->tensor->layout.master == OPTIM_MASTER_F32_STOCHASTIC;
    const struct entry *weights = matcher->match->entries[WEIGHTS];
    if (buffer == MASTER && dtype == OPTIM_F32 && is_stochastic &&
        (weights ? weights->dtype : matcher->tensor->layout.weights) == OPTIM_BF16)
        return MASTER_ID(OPTIM_MASTER_F32_STOCHASTIC);
    return format_by_dtype(buffer, dtype);
}

/* Codes of half a byte are saved as bytes. An entry of the wrong length keeps a wrong count. */
static struct entry in_elements(struct entry entry, int format, int64_t count) {
    if (!is_half_byte(format_bits(format)))
        return entry;
    entry.count = entry.count == bytes_of_codes(4, count) ? count : 2 * entry.count;
    if (entry.dims > 0 && entry.dims <= OPTIM_MAX_DIMS && entry.count > 0)
        entry.shape[entry.dims - 1] *= 2;
    return entry;
}

static optim_status take(const struct matcher *matcher, int buffer) {
    struct entry *entry = matcher->parts[buffer];
    const bool is_optional = kind_in(buffer) && kind_in(buffer)->if_absent == STARTS_ON_REQUEST;
    if (!entry)
        return FAIL(OPTIM_ERROR_MISMATCH, "the file lacks its %s, the entry %s%s",
                    buffer == WEIGHTS ? "weights" : suffix_of(buffer) + 1,
                    name_of_part(matcher, buffer).text,
                    is_optional ? "; maximum_from_moment2 starts it from v" : "");
    const int64_t count = buffer_values(matcher->tensor, buffer);
    if (entry->claimed)
        return FAIL(OPTIM_ERROR_MISMATCH, "names collide: another tensor takes %s too",
                    quote(entry->name).text);
    const bool is_kind = kind_in(buffer) && !holds_bases(buffer);
    const int format = is_kind ? saved_format(matcher, buffer, entry->dtype) : 0;
    if (is_kind && !format)
        return FAIL(OPTIM_ERROR_BAD_FILE, "the header names no format for %s",
                    quote(entry->name).text);
    if (!can_hold(buffer, format, entry->dtype))
        return FAIL(OPTIM_ERROR_MISMATCH, "%s cannot be of dtype %s", quote(entry->name).text,
                    quote(entry->dtype_name).text);
    const struct entry elements = in_elements(*entry, format, count);
    if (elements.count != count)
        return FAIL(OPTIM_ERROR_MISMATCH,
                    "%s has %" PRId64 " elements, but must have %" PRId64 "%s",
                    quote(entry->name).text, elements.count, count,
                    is_elementwise(buffer) && elements.count < count ? growth_hint(matcher) : "");
    TRY(is_elementwise(buffer) ? check_rows(matcher, &elements) : OPTIM_OK);
    matcher->match->formats[buffer] = (uint8_t)format;
    entry->claimed = true;
    matcher->match->entries[buffer] = entry;
    return OPTIM_OK;
}

static bool may_lack(const struct matcher *matcher, const struct state_kind *kind) {
    if (kind->if_absent == STARTS_IF_FILE_IS_OURS)
        return matcher->described;
    if (kind->if_absent == STARTS_ON_REQUEST)
        return matcher->loader->options->maximum_from_moment2;
    return kind->if_absent == STARTS_ALWAYS;
}

/* The file's v may make no sense without its maximum, even if the tensor has none. */
static bool needs_saved_maximum(const struct matcher *matcher) {
    struct layout saved = saved_layout(matcher->match);
    saved.amsgrad = matcher->saved.moment2_format && matcher->parts[MOMENT2_MAX];
    return is_coded_with_next(saved, MOMENT2);
}

static optim_status take_kind(const struct matcher *matcher, const struct state_kind *kind) {
    const bool is_wanted = has_kind(matcher->tensor, kind) ||
                           (kind->buffer == MOMENT2_MAX && needs_saved_maximum(matcher));
    if (!is_wanted || (may_lack(matcher, kind) && !matcher->parts[kind->buffer]))
        return OPTIM_OK;
    TRY(take(matcher, kind->buffer));
    return ends_with_bases(kind, matcher->match->formats[kind->buffer])
               ? take(matcher, bases_of(kind->buffer))
               : OPTIM_OK;
}

/* It is of use to a master, or to weights that are wider than the file's. */
static optim_status take_master(const struct matcher *matcher) {
    const struct entry *weights = matcher->match->entries[WEIGHTS];
    const int dtype = weights ? weights->dtype : matcher->tensor->layout.weights;
    const bool wanted =
        uses(matcher->tensor->layout, MASTER) || dtype != matcher->tensor->layout.weights;
    if (!wanted || !matcher->parts[MASTER])
        return OPTIM_OK;
    TRY(take(matcher, MASTER));
    const struct entry *master = matcher->match->entries[MASTER];
    if (dtype == OPTIM_BF16 ||
        (dtype == OPTIM_F16 && is_one_of(matcher->match->formats[MASTER], F16_MASTERS)))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_MISMATCH, "a master of %s does not go with weights of %s",
                master->dtype_name, dtype_name(dtype));
}

static optim_status take_factors(const struct matcher *matcher) {
    const struct source *source = &matcher->loader->source;
    struct match *match = matcher->match;
    if (!matcher->parts[MOMENT_FACTORS])
        return OPTIM_OK;
    TRY(take(matcher, MOMENT_FACTORS));
    TRY(read_entry(source, match->entries[MOMENT_FACTORS], 0, match->factors,
                   sizeof match->factors));
    return check_factors(match->factors) == OPTIM_OK ? OPTIM_OK : OPTIM_ERROR_BAD_FILE;
}

/* For a tensor that has an average but keeps no stamps, and may have no rows either. */
static optim_status take_stamps_to_settle(const struct matcher *matcher) {
    const struct entry *stamps = matcher->parts[EMA_STAMPS];
    struct device_tensor as_saved = *matcher->tensor;
    struct matcher of_table = *matcher;
    if (!stamps || !matcher->match->entries[EMA] || as_saved.stamps_rows || as_saved.count == 0)
        return OPTIM_OK;
    if (stamps->count == 0 || as_saved.count % stamps->count != 0)
        return FAIL(OPTIM_ERROR_MISMATCH, "%s does not divide it into rows",
                    quote(stamps->name).text);
    as_saved.row_width = as_saved.count / stamps->count;
    of_table.tensor = &as_saved;
    TRY(take(&of_table, EMA_STAMPS));
    return take(&of_table, EMA_CLOCK);
}

/* A count of 0 needs no moments beside it. */
static optim_status take_state(const struct matcher *matcher) {
    struct match *match = matcher->match;
    const bool has_moments = matcher->parts[MOMENT1] || matcher->parts[MOMENT2];
    TRY(take(matcher, STEP));
    TRY(decode_step(&matcher->loader->source, match->entries[STEP], &match->step));
    if (match->step == 0 && !has_moments)
        return OPTIM_OK;
    FOR_EACH_STATE (kind)
        TRY(kind->buffer == MASTER ? take_master(matcher) : take_kind(matcher, kind));
    TRY(take_stamps_to_settle(matcher));
    return take_factors(matcher);
}

/* A tensor that has always been frozen may have settings and no entry. */
static optim_status find_saved_size(const struct matcher *matcher, int64_t *count,
                                    int64_t *row_width) {
    const char *value = find_metadata(&matcher->loader->source.header, TENSOR_PREFIX, matcher->key);
    const struct entry *entry = matcher->parts[MOMENT2];
    struct tensor_settings saved = {.count = matcher->tensor->count};
    if (!entry || loads_weights(matcher->loader))
        entry = matcher->parts[WEIGHTS];
    TRY(value ? parse_settings(value, tensor_fields, &saved) : OPTIM_OK);
    *count = entry && !value ? entry->count : saved.count;
    *row_width = entry && entry->dims > 1 && entry->count > 0 && *count >= entry->shape[0]
                     ? *count / entry->shape[0]
                     : 1;
    return OPTIM_OK;
}

/* Takes the file's count for the tensor's if it is that of fewer whole rows. */
static optim_status allow_for_growth(const struct matcher *matcher) {
    const struct host_tensor *host = matcher->host;
    struct device_tensor *tensor = matcher->tensor;
    int64_t count = 0, saved_width = 0;
    TRY(find_saved_size(matcher, &count, &saved_width));
    if (count >= tensor->count)
        return OPTIM_OK;
    const int64_t of_shape = host->dims > 0 ? tensor->count / host->shape[0] : 1;
    if (tensor->count % saved_width == 0 && count % of_shape == 0 &&
        (!tensor->row_width || count % tensor->row_width == 0))
        tensor->count = count;
    return OPTIM_OK;
}

static optim_status match_parts(struct matcher *matcher) {
    const struct loader *loader = matcher->loader;
    const optim_config *configs = loader->configs.memory;
    if (loader->options->allow_growth)
        TRY(allow_for_growth(matcher));
    matcher->match->count = matcher->tensor->count;
    TRY(match_settings(matcher));
    if (loader->options->weights_only) {
        TRY(take(matcher, WEIGHTS));
        return take_master(matcher);
    }
    if (check_can_follow_config(matcher->host, &configs[matcher->tensor->group]) != OPTIM_OK)
        return OPTIM_ERROR_MISMATCH;

    const bool has_saved_state =
        matcher->parts[STEP] || matcher->parts[MOMENT1] || matcher->parts[MOMENT2];
    const bool has_state_to_keep = loader->options->partial && has_state(matcher->tensor);
    if (!has_saved_state && !matcher->described && (!matcher->host->frozen || has_state_to_keep))
        return FAIL(OPTIM_ERROR_MISMATCH, "%s is missing from the file, which has no entry %s%s",
                    matcher->parts[WEIGHTS] ? "its state" : "it",
                    name_of_part(matcher, MOMENT1).text,
                    matcher->parts[WEIGHTS] ? "; weights_only does without" : "");
    if (loader->options->weights)
        TRY(take(matcher, WEIGHTS));
    return has_saved_state ? take_state(matcher) : OPTIM_OK;
}

optim_status match_tensor(const struct loader *loader, int32_t slot, struct match *match) {
    struct device_tensor global = unsharded_tensor(loader->opt, slot);
    struct digits digits;
    struct matcher matcher = {.loader = loader,
                              .tensor = &global,
                              .host = host_tensor_at(loader->opt, slot),
                              .key = key_of(loader->opt, slot, &digits),
                              .match = match};
    find_parts(&matcher);
    const optim_status status = match_parts(&matcher);
    for (int buffer = 0; buffer < ALL_BUFFER_KINDS; buffer++) {
        struct entry *entry = matcher.parts[buffer];
        if (entry)
            entry->is_known = true;
        if (entry && status != OPTIM_OK && match->entries[buffer])
            entry->claimed = false;
    }
    return status;
}
