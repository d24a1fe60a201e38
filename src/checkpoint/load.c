/* optim_load: check everything, allocate what is lacking, and only then write. */
#include "checkpoint/location.h"
#include "checkpoint/rank0_io.h"
#include "checkpoint/restore.h"
#include "core/allocate.h"
#include "core/context.h"
#include "core/hyperparameters.h"
#include "core/optimizer.h"

static optim_status match_group(const struct loader *loader, int32_t group, optim_config *config) {
    struct digits digits;
    const char *value =
        find_metadata(&loader->source.header, GROUP_PREFIX, in_decimal(group, &digits));
    const optim_config own = *config;
    if (!value)
        return FAIL(OPTIM_ERROR_MISMATCH, "the file lacks group %" PRId32 KEEP_HINT, group);
    TRY(parse_settings(value, group_fields, config));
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
    return check_group_config(config, group) == OPTIM_OK ? OPTIM_OK : OPTIM_ERROR_MISMATCH;
}

static optim_status match_groups(struct loader *loader) {
    struct engine *engine = &loader->plan->engine;
    TRY(heap_allocate(&engine->heap, ON_HOST, (size_t)engine->config_count * sizeof(optim_config),
                      &loader->configs));
    optim_config *configs = loader->configs.memory;
    for (int32_t group = 0; group < engine->config_count; group++) {
        configs[group] = engine->configs[group];
        if (restores_hyperparameters(loader))
            TRY(match_group(loader, group, &configs[group]));
    }
    return OPTIM_OK;
}

/* A load never turns scaling on: the caller's backward pass would not know of it. */
static optim_status match_scaling(struct loader *loader) {
    const struct scaling_policy *policy = &loader->plan->scaling;
    const char *value = find_metadata(&loader->source.header, SCALING_KEY, "");
    optim_loss_scaling *scaling = &loader->scaling;
    if (!value || !loader->plan->manages_scale)
        return OPTIM_OK;
    scaling->size = sizeof *scaling;
    TRY(parse_settings(value, scaling_fields, scaling));
    if (!restores_hyperparameters(loader)) {
        scaling->growth_factor = policy->growth_factor;
        scaling->backoff_factor = policy->backoff_factor;
        scaling->growth_interval = policy->growth_interval;
        scaling->good_steps = lesser(scaling->good_steps, policy->growth_interval - 1);
    }
    return check_scaling(scaling) == OPTIM_OK ? OPTIM_OK : OPTIM_ERROR_BAD_FILE;
}

static optim_status check_everything(struct loader *loader) {
    struct plan *plan = loader->plan;
    struct heap *heap = &plan->engine.heap;
    const bool is_remote = plan->ranks.rank != 0;
    TRY(is_remote ? open_source(&loader->source, heap, NULL, &loader->rank0_io)
                  : open_source(&loader->source, heap, loader->options->path, loader->options->io));
    TRY(plan_allow_tuning(plan, "load"));
    /* Buffers that overlap must come out before they are written. */
    TRY(plan_update_tables(plan));
    TRY(heap_allocate(heap, ON_HOST, IO_BYTES, &loader->chunk));
    TRY(heap_allocate(heap, ON_HOST, (size_t)plan->engine.tensor_count * sizeof(struct match),
                      &loader->matches));
    if (!is_remote)
        TRY(verify_data(&loader->source, loader->chunk.memory));
    TRY(match_groups(loader));
    struct match *matches = loader->matches.memory;
    for (int32_t id = 0; id < plan->engine.tensor_count; id++)
        if (!plan->host_tensors[id].removed)
            TRY(with_tensor_context(match_tensor(loader, id, &matches[id]), id,
                                    plan->host_tensors[id].name));
    return match_scaling(loader);
}

static optim_status give_state(struct plan *plan, int32_t id, struct match *match) {
    struct device_tensor *tensor = &plan->engine.tensors[id];
    if (plan->host_tensors[id].removed || has_state(tensor) ||
        (!match->entries[STEP] && match->settings.frozen))
        return OPTIM_OK;
    TRY(plan_allow_reshaping(plan, "give a tensor its state"));
    TRY(allocate_state(&plan->engine.heap, tensor, &plan->host_tensors[id]));
    match->got_state = true;
    return OPTIM_OK;
}

/* To all tensors that have always been frozen here but not in the file, or to none. */
static optim_status give_lacking_state(const struct loader *loader) {
    struct plan *plan = loader->plan;
    struct match *matches = loader->matches.memory;
    optim_status status = OPTIM_OK;
    for (int32_t id = 0; status == OPTIM_OK && id < plan->engine.tensor_count; id++)
        status = with_tensor_context(give_state(plan, id, &matches[id]), id,
                                     plan->host_tensors[id].name);
    status = all_reduce_status(plan, status);
    for (int32_t id = 0; id < plan->engine.tensor_count; id++) {
        if (matches[id].got_state && status != OPTIM_OK)
            release_state(&plan->engine.heap, &plan->engine.tensors[id], &plan->host_tensors[id]);
        plan->tensors_changed |= matches[id].got_state && status == OPTIM_OK;
    }
    return status;
}

static optim_status write_everything(struct loader *loader) {
    struct plan *plan = loader->plan;
    struct engine *engine = &plan->engine;
    const struct match *matches = loader->matches.memory;
    const optim_config *configs = loader->configs.memory;
    for (int32_t id = 0; id < engine->tensor_count; id++)
        if (!plan->host_tensors[id].removed)
            TRY(restore_tensor(loader, id, &matches[id]));

    for (int32_t id = 0; id < engine->tensor_count; id++) {
        const struct tensor_settings *settings = &matches[id].settings;
        plan->host_tensors[id].frozen = settings->frozen;
        plan->host_tensors[id].noise_key = settings->noise_key;
        engine->tensors[id].lr_scale = settings->lr_scale;
        engine->tensors[id].buffers.noise_position =
            noise_position_of(settings->noise_key,
                              settings->first_element + plan->host_tensors[id].global.first_kept);
    }
    for (int32_t group = 0; group < engine->config_count; group++)
        engine->configs[group] = configs[group];
    plan->work_changed = true;
    plan->awaits_finish = false;
    TRY(plan_publish(plan, (struct range){0, engine->config_count},
                     (struct range){0, engine->tensor_count}));
    return loader->scaling.size ? optim_set_loss_scaling(loader->optimizer, &loader->scaling)
                                : OPTIM_OK;
}

static void hand_over_metadata(const struct header *header, const optim_load_options *options) {
    for (size_t i = 0; options->on_metadata && i < header->metadata_count; i++)
        if (!is_our_key(header->metadata[i].key))
            options->on_metadata(options->metadata_user, header->metadata[i].key,
                                 header->metadata[i].value);
}

static optim_status write_on_all_ranks(struct loader *loader) {
    TRY(sync_weights(loader->plan, NEW_WEIGHTS));
    TRY(read_rank_by_rank(loader, write_everything));
    return sync_weights(loader->plan, OWN_SHARDS);
}

static optim_status load(struct loader *loader) {
    TRY(read_rank_by_rank(loader, check_everything));
    TRY(give_lacking_state(loader));
    loader->plan->partly_loaded = write_on_all_ranks(loader) != OPTIM_OK;
    if (loader->plan->partly_loaded) {
        add_error_context("only partly loaded");
        return OPTIM_ERROR_PARTLY_LOADED;
    }
    hand_over_metadata(&loader->source.header, loader->options);
    return OPTIM_OK;
}

static optim_status check_options(const optim_load_options *options, struct call *call) {
    TRY(CHECK_STRUCT(options, optim_load_options));
    call->arguments =
        options->weights + 2U * options->maximum_from_moment2 + 4U * options->keep_hyperparameters;
    return check_location(options->path, options->io);
}

optim_status optim_load(optim_optimizer *optimizer, const optim_load_options *options) {
    REQUIRE(optimizer);
    struct plan *plan = &optimizer->plan;
    struct call call = {.kind = LOADING, .id_count = OPTIM_ALL_TENSORS};
    TRY(check_consistency(plan, &call, check_options(options, &call)));

    struct heap *heap = &plan->engine.heap;
    struct loader loader = {
        .optimizer = optimizer, .plan = plan, .options = options, .source = {.heap = heap}};
    const optim_status status = load(&loader);
    close_source(&loader.source);
    heap_release(heap, ON_HOST, &loader.chunk);
    heap_release(heap, ON_HOST, &loader.configs);
    heap_release(heap, ON_HOST, &loader.matches);
    return with_file_context(status, options->path);
}

optim_status optim_read_metadata(optim_context *context, const optim_load_options *options) {
    TRY(CHECK_STRUCT(options, optim_load_options));
    REQUIRE(options->on_metadata);
    const struct device without_allocator = {.ordinal = OPTIM_HOST};
    struct heap heap = {.device = context ? &context->device : &without_allocator};
    struct source source;
    const optim_status status = open_source(&source, &heap, options->path, options->io);
    if (status == OPTIM_OK)
        hand_over_metadata(&source.header, options);
    close_source(&source);
    return with_file_context(status, options->path);
}
