#include "checkpoint/load.h"

#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "checkpoint/location.h"
#include "checkpoint/rank0_io.h"
#include "checkpoint/restore.h"
#include "core/groups.h"
#include "core/hyperparameters.h"
#include "core/state/switch.h"
#include "core/step/ema_step.h"
#include "core/step/options.h"
#include "core/tensors/tensors.h"
#include "fused/noise.h"

/* Passes `status` on, unless it is a mismatch that the caller will put up with. */
static optim_status leave_out(struct loader *loader, const char *name, optim_status status) {
    if (status != OPTIM_ERROR_MISMATCH || !loader->options->partial)
        return status;
    append_with_nul(&loader->left_out, name);
    append_with_nul(&loader->left_out, error_text());
    return loader->left_out.status;
}

static optim_status match_group(const struct loader *loader, int32_t group, optim_config *config) {
    struct digits digits;
    const char *value =
        find_metadata(&loader->source.header, GROUP_PREFIX, in_decimal((uint64_t)group, &digits));
    const optim_config own = *config;
    if (!value)
        return FAIL(OPTIM_ERROR_MISMATCH, "the file lacks group %" PRId32 KEEP_HINT, group);
    TRY(parse_settings(value, group_fields, config));
    /* A run that is rolled back after a spike must not lose the limits that it has just been given.
     */
    if (config->max_tensor_norm == 0)
        config->max_tensor_norm = own.max_tensor_norm;
    if (config->max_norm_ratio == 0 && own.max_norm_ratio > 0)
        config->norm_decay = own.norm_decay;
    /* A load allocates no kind of state and frees none. */
    FOR_EACH_STATE (kind) {
        const struct field *option = &kind->switched_by;
        if (is_switched_on(kind, config) == is_switched_on(kind, &own))
            continue;
        if (is_switched_on(kind, config))
            return FAIL(OPTIM_ERROR_MISMATCH, "group %" PRId32 " has %s only in the file" KEEP_HINT,
                        group, option->name);
        set_field(option, config, field_value(option, &own));
    }
    TRY(allow_clipping_of(loader->opt, group, config));
    if (switching_option(loader->opt, (struct range){group, group + 1}, config))
        TRY(check_can_reallocate(loader->opt, "load a beta1 with which m takes another format"));
    return check_group_config(config, group) == OPTIM_OK ? OPTIM_OK : OPTIM_ERROR_MISMATCH;
}

static optim_status match_groups(struct loader *loader) {
    optim_optimizer *opt = loader->opt;
    TRY(heap_allocate(heap_of(opt), ON_HOST, (size_t)group_count_of(opt) * sizeof(optim_config),
                      &loader->configs));
    optim_config *configs = loader->configs.memory;
    for (int32_t group = 0; group < group_count_of(opt); group++) {
        char name[sizeof "group " + sizeof(struct digits)];
        configs[group] = *config_of_group(opt, group);
        const optim_status status = restores_hyperparameters(loader)
                                        ? match_group(loader, group, &configs[group])
                                        : OPTIM_OK;
        if (status == OPTIM_OK)
            continue;
        configs[group] = *config_of_group(opt, group);
        (void)snprintf(name, sizeof name, "group %" PRId32, group);
        TRY(leave_out(loader, name, status));
    }
    return OPTIM_OK;
}

static optim_status match_settings(struct loader *loader) {
    const char *value = find_metadata(&loader->source.header, OPTIMIZER_KEY, "");
    const bool restores = restores_hyperparameters(loader);
    loader->settings.lr_multiplier = restores ? 1 : lr_multiplier_of(loader->opt);
    if (!value || !restores)
        return OPTIM_OK;
    TRY(parse_settings(value, optimizer_fields, &loader->settings));
    return check_non_negative("lr_multiplier", loader->settings.lr_multiplier) == OPTIM_OK
               ? OPTIM_OK
               : OPTIM_ERROR_BAD_FILE;
}

static optim_status match_tensors(struct loader *loader) {
    struct match *matches = loader->matches.memory;
    int32_t last = -1;
    bool has_a_match = false;
    FOR_EACH_TENSOR (loader->opt, slot) {
        struct digits digits;
        const optim_status status = match_tensor(loader, slot, &matches[slot]);
        matches[slot].is_left_out = status != OPTIM_OK;
        TRY(about_tensor(loader->opt, slot,
                         leave_out(loader, key_of(loader->opt, slot, &digits), status)));
        has_a_match |= status == OPTIM_OK;
        last = slot;
    }
    if (has_a_match || last < 0)
        return OPTIM_OK;
    (void)about_tensor(loader->opt, last, OPTIM_ERROR_MISMATCH);
    add_error_context("no tensor matches");
    return OPTIM_ERROR_MISMATCH;
}

/* A load that leaves a tensor or a group out begins another run, for which the rates that the saved
 * one ended with are no use. One that adds rows may be either, but a rate of 0 would leave them as
 * they are for good. */
static void keep_own_rates(struct loader *loader) {
    const optim_optimizer *opt = loader->opt;
    struct match *matches = loader->matches.memory;
    optim_config *configs = loader->configs.memory;
    const bool is_another_run = loader->left_out.length > 0;
    bool grows = false;
    FOR_EACH_TENSOR (opt, slot) {
        const struct host_tensor *host = host_tensor_at(opt, slot);
        const bool has_grown = matches[slot].count < host->global.count;
        struct tensor_settings *settings = &matches[slot].settings;
        grows |= has_grown;
        if (is_another_run || (has_grown && (settings->frozen || settings->lr_scale == 0))) {
            settings->lr_scale = tensor_at(opt, slot)->lr_scale;
            settings->frozen = host->frozen;
        }
    }
    for (int32_t group = 0; group < group_count_of(opt); group++)
        if (is_another_run || (grows && configs[group].lr == 0))
            configs[group].lr = config_of_group(opt, group)->lr;
    if (is_another_run || (grows && loader->settings.lr_multiplier == 0))
        loader->settings.lr_multiplier = lr_multiplier_of(opt);
}

/* A load never turns scaling on: the caller's backward pass would not know of it. */
static optim_status match_scaling(struct loader *loader) {
    const char *value = find_metadata(&loader->source.header, SCALING_KEY, "");
    optim_loss_scaling own, *scaling = &loader->scaling;
    if (!value || !manages_loss_scale(loader->opt) || loader->options->weights_only)
        return OPTIM_OK;
    TRY(get_loss_scaling(loader->opt, &own));
    *scaling = own;
    TRY(parse_settings(value, scaling_fields, scaling));
    if (!restores_hyperparameters(loader)) {
        scaling->growth_factor = own.growth_factor;
        scaling->backoff_factor = own.backoff_factor;
        scaling->growth_interval = own.growth_interval;
        scaling->good_steps = lesser(scaling->good_steps, own.growth_interval - 1);
    }
    return check_scaling(scaling) == OPTIM_OK ? OPTIM_OK : OPTIM_ERROR_BAD_FILE;
}

/* A hash of what the load writes. It is never 0. */
static uint64_t reach_of(const struct loader *loader) {
    const struct match *matches = loader->matches.memory;
    uint64_t hash = loader->options->weights_only;
    FOR_EACH_TENSOR (loader->opt, slot)
        if (matches[slot].is_left_out)
            hash = mixed(hash + 2, (uint64_t)host_tensor_at(loader->opt, slot)->id);
    return hash << 1 | 1;
}

/* A load of a part mends only one of the same part that has broken off. */
static optim_status check_reach(const struct loader *loader) {
    const uint64_t broken = broken_load_of(loader->opt);
    if (!broken || broken == reach_of(loader) ||
        !(loader->options->weights_only || loader->options->partial))
        return OPTIM_OK;
    return FAIL(
        OPTIM_ERROR_PARTLY_LOADED,
        "the state is a mix, since optim_load broke off: load the same part again, or everything");
}

static optim_status check_everything(struct loader *loader) {
    optim_optimizer *opt = loader->opt;
    struct heap *heap = heap_of(opt);
    const bool is_remote = ranks_of(opt)->rank != 0;
    TRY(is_remote ? open_source(&loader->source, heap, NULL, &loader->rank0_io)
                  : open_source(&loader->source, heap, loader->options->path, loader->options->io));
    TRY(check_not_capturing(opt, "load"));
    TRY(check_not_averaged(opt));
    /* Buffers that overlap must come out before they are written. */
    TRY(update_tables(opt));
    TRY(heap_allocate(heap, ON_HOST, IO_BYTES, &loader->chunk));
    TRY(heap_allocate(heap, ON_HOST, (size_t)slot_count_of(opt) * sizeof(struct match),
                      &loader->matches));
    if (!is_remote)
        TRY(verify_data(&loader->source, loader->chunk.memory));
    TRY(match_groups(loader));
    TRY(match_settings(loader));
    TRY(match_tensors(loader));
    keep_own_rates(loader);
    TRY(check_reach(loader));
    return match_scaling(loader);
}

/* To all tensors that have always been frozen here but not in the file, or to none. */
static optim_status give_lacking_state(const struct loader *loader) {
    optim_optimizer *opt = loader->opt;
    struct match *matches = loader->matches.memory;
    optim_status status = OPTIM_OK;
    FOR_EACH_TENSOR (opt, slot) {
        if (status != OPTIM_OK || has_state(tensor_at(opt, slot)) || matches[slot].is_left_out ||
            (!matches[slot].entries[STEP] && matches[slot].settings.frozen))
            continue;
        status = give_state(opt, slot);
        matches[slot].got_state = status == OPTIM_OK;
    }
    status = all_reduce_status(ranks_of(opt), status);
    FOR_EACH_TENSOR (opt, slot)
        if (status != OPTIM_OK && matches[slot].got_state)
            take_state_back(opt, slot);
    return status;
}

/* The file's beta1 may give m another format, which it needs before it is written. */
static optim_status take_saved_formats(const struct loader *loader) {
    const optim_config *configs = loader->configs.memory;
    for (struct range one = {0, 1}; one.first < group_count_of(loader->opt); one.first = one.end++)
        if (switching_option(loader->opt, one, &configs[one.first]))
            TRY(switch_state(loader->opt, one, &configs[one.first]));
    return OPTIM_OK;
}

static optim_status write_everything(struct loader *loader) {
    optim_optimizer *opt = loader->opt;
    const struct match *matches = loader->matches.memory;
    TRY(take_saved_formats(loader));
    TRY(restart_ema_step(opt));
    FOR_EACH_TENSOR (opt, slot)
        TRY(matches[slot].is_left_out ? OPTIM_OK : restore_tensor(loader, slot, &matches[slot]));
    if (loader->options->weights_only)
        return OPTIM_OK;
    FOR_EACH_TENSOR (opt, slot)
        if (!matches[slot].is_left_out)
            restore_tensor_settings(opt, slot, &matches[slot].settings);
    TRY(set_lr_multiplier(opt, loader->settings.lr_multiplier));
    TRY(restore_groups(opt, loader->configs.memory));
    return loader->scaling.size ? set_loss_scaling(opt, &loader->scaling) : OPTIM_OK;
}

static void hand_over_metadata(const struct header *header, const optim_load_options *options) {
    for (size_t i = 0; options->on_metadata && i < header->metadata_count; i++)
        if (!is_our_key(header->metadata[i].key))
            options->on_metadata(options->metadata_user, header->metadata[i].key,
                                 header->metadata[i].value);
}

static void tell_what_is_left_out(const struct loader *loader) {
    const optim_load_options *options = loader->options;
    const struct header *header = &loader->source.header;
    for (size_t at = 0; at < loader->left_out.length;) {
        const char *name = (const char *)loader->left_out.storage.memory + at;
        const char *reason = name + strlen(name) + 1;
        options->on_left_out(options->left_out_user, name, reason);
        at += strlen(name) + strlen(reason) + 2;
    }
    for (size_t i = 0; i < header->entry_count; i++)
        if (!header->entries[i].is_known)
            options->on_left_out(options->left_out_user, header->entries[i].name,
                                 "it is in the file, but belongs to none of the tensors");
}

static optim_status write_on_all_ranks(struct loader *loader) {
    TRY(sync_weights(ranks_of(loader->opt), NEW_WEIGHTS));
    TRY(read_rank_by_rank(loader, write_everything));
    return sync_weights(ranks_of(loader->opt), OWN_SHARDS);
}

static optim_status load(struct loader *loader) {
    TRY(read_rank_by_rank(loader, check_everything));
    TRY(give_lacking_state(loader));
    const bool broke_off = write_on_all_ranks(loader) != OPTIM_OK;
    set_broken_load(loader->opt, broke_off ? reach_of(loader) : 0);
    if (broke_off) {
        add_error_context("only partly loaded");
        return OPTIM_ERROR_PARTLY_LOADED;
    }
    hand_over_metadata(&loader->source.header, loader->options);
    if (loader->options->on_left_out)
        tell_what_is_left_out(loader);
    return OPTIM_OK;
}

optim_status load_checkpoint(optim_optimizer *opt, const optim_load_options *options,
                             optim_status own) {
    const struct call call = {.kind = LOADING,
                              .id_count = OPTIM_ALL_TENSORS,
                              .arguments = options->weights + 2U * options->maximum_from_moment2 +
                                           4U * options->keep_hyperparameters +
                                           8U * options->weights_only + 16U * options->partial +
                                           32U * options->allow_growth};
    TRY(check_consistency(ranks_of(opt), &call,
                          own == OPTIM_OK ? check_location(options->path, options->io) : own));

    struct heap *heap = heap_of(opt);
    struct loader loader = {
        .opt = opt, .options = options, .source = {.heap = heap}, .left_out = {.heap = heap}};
    const optim_status status = load(&loader);
    close_source(&loader.source);
    heap_release(heap, ON_HOST, &loader.chunk);
    heap_release(heap, ON_HOST, &loader.configs);
    heap_release(heap, ON_HOST, &loader.matches);
    heap_release(heap, ON_HOST, &loader.left_out.storage);
    return with_file_context(status, options->path);
}

optim_status read_metadata(const struct device *device, const optim_load_options *options) {
    REQUIRE(options->on_metadata);
    const struct device without_allocator = {.ordinal = OPTIM_HOST};
    struct heap heap = {.device = device ? device : &without_allocator};
    struct source source;
    const optim_status status = open_source(&source, &heap, options->path, options->io);
    if (status == OPTIM_OK)
        hand_over_metadata(&source.header, options);
    close_source(&source);
    return with_file_context(status, options->path);
}
