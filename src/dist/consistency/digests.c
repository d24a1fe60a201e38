#include "dist/consistency/digests.h"

#include <string.h>

#include "core/groups.h"
#include "core/state/access.h"
#include "core/step/options.h"
#include "core/tensors/names.h"

/* Of a tensor. */
enum aspect { NAME, SIZE, FORMATS, GROUP, TUNING, STEP_COUNT, GRADIENT, ASPECTS };

/* Each aspect of a tensor that has been. */
enum { REMOVED = 1 };

static uint64_t bits_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A load replaces these, and may be what mends a difference in them. */
static bool compares_settings(const struct call *call) {
    return call->kind != LOADING;
}

static uint64_t digest_size(const struct device_tensor *tensor, const struct host_tensor *host) {
    uint64_t digest = mixed((uint64_t)host->global.count, (uint64_t)host->first_element);
    digest = mixed(mixed(digest, (uint64_t)tensor->row_width), (uint64_t)host->global.first_longer);
    digest = mixed(digest, (uint64_t)host->max_rows);
    for (int32_t d = 0; d < host->dims; d++)
        digest = mixed(digest, (uint64_t)host->shape[d]);
    return digest;
}

static uint64_t digest_formats(const struct device_tensor *tensor) {
    uint64_t bytes = 0;
    _Static_assert(sizeof tensor->layout <= sizeof bytes, "a layout is one word");
    memcpy(&bytes, &tensor->layout, sizeof tensor->layout);
    return mixed(bytes, (uint64_t)tensor->sparsity);
}

static uint64_t digest_aspect(const optim_optimizer *opt, const struct call *call, int32_t slot,
                              int64_t steps, enum aspect aspect) {
    const struct device_tensor *tensor = tensor_at(opt, slot);
    const struct host_tensor *host = host_tensor_at(opt, slot);
    if (aspect > GROUP && !compares_settings(call))
        return 0;
    switch (aspect) {
    case NAME:
        return host->name ? hash_name(host->name) : 0;
    case SIZE:
        return digest_size(tensor, host);
    case FORMATS:
        return digest_formats(tensor);
    case GROUP:
        return (uint64_t)tensor->group;
    case TUNING:
        return mixed(mixed(bits_of(tensor->lr_scale), host->noise_key),
                     host->frozen + 2U * has_state(tensor));
    case STEP_COUNT:
        return (uint64_t)steps;
    default:
        if (!reads_gradients(call) || host->frozen)
            return 0;
        return host->gradient.dense ? 2 : has_rows(&host->gradient);
    }
}

static int64_t group_field_count(void) {
    int64_t count = 1;
    while (group_fields[count].name)
        count++;
    return count;
}

int64_t detail_count(const optim_optimizer *opt, enum topic topic) {
    return topic == GROUPS ? group_count_of(opt) * group_field_count() : next_id_of(opt) * ASPECTS;
}

uint64_t detail_word(const optim_optimizer *opt, const struct call *call, enum topic topic,
                     int64_t index) {
    if (topic == TENSORS) {
        const int32_t slot = slot_of_id(opt, index / ASPECTS);
        const enum aspect aspect = (enum aspect)(index % ASPECTS);
        int64_t steps = 0;
        /* The ranks disagree already, so a failure can only change which difference is named. */
        if (slot >= 0 && aspect == STEP_COUNT)
            (void)get_step_count(opt, slot, &steps);
        return slot < 0 ? REMOVED : digest_aspect(opt, call, slot, steps, aspect);
    }
    const int64_t fields = group_field_count();
    return field_value(&group_fields[index % fields],
                       config_of_group(opt, (int32_t)(index / fields)));
}

void explain_detail(const optim_optimizer *opt, enum topic topic, int64_t index) {
    static const char *const aspect_names[ASPECTS] = {
        [NAME] = "its name, or whether it has been removed",
        [SIZE] = "its count, shape, row_width, max_rows or first_element",
        [FORMATS] = "its dtypes, formats, sparsity, amsgrad or ema",
        [GROUP] = "its group",
        [TUNING] = "its lr_scale or noise_key, or whether it is or has always been frozen",
        [STEP_COUNT] = "its step count",
        [GRADIENT] = "whether it has a dense gradient, rows or neither"};
    if (topic == GROUPS) {
        const int64_t fields = group_field_count();
        set_error("the ranks disagree on %s of group %d", group_fields[index % fields].name,
                  (int)(index / fields));
        return;
    }
    set_error("the ranks disagree on %s", aspect_names[index % ASPECTS]);
    const int32_t slot = slot_of_id(opt, index / ASPECTS);
    (void)with_tensor_context(OPTIM_ERROR_MISMATCH, index / ASPECTS,
                              slot < 0 ? NULL : host_tensor_at(opt, slot)->name);
}

static uint64_t digest_fields(uint64_t digest, const struct field *fields, const void *settings) {
    for (; fields->name; fields++)
        digest = mixed(digest, field_value(fields, settings));
    return digest;
}

/* Leaves `value` as it is if there is no `scalar`. */
static optim_status read_scalar(const optim_optimizer *opt, void *value, const void *scalar,
                                size_t bytes) {
    return device_copy(device_of(opt), value, scalar, scalar ? bytes : 0);
}

static optim_status digest_group(const optim_optimizer *opt, const struct call *call, int32_t group,
                                 uint64_t words[TOPICS]) {
    const optim_config *config = config_of_group(opt, group);
    const void *const values[] = {config->device_lr, config->device_beta1, config->device_beta2};
    const size_t bytes = config->device_dtype == OPTIM_F64 ? sizeof(double) : sizeof(float);
    if (compares_settings(call))
        words[GROUPS] = digest_fields(words[GROUPS], group_fields, config);
    for (size_t i = 0; reads_gradients(call) && i < sizeof values / sizeof *values; i++) {
        uint64_t bits = 0;
        TRY(read_scalar(opt, &bits, values[i], bytes));
        words[DEVICE_VALUES] = mixed(words[DEVICE_VALUES], bits);
    }
    return OPTIM_OK;
}

static optim_status digest_tensor(const optim_optimizer *opt, const struct call *call, int32_t slot,
                                  uint64_t words[TOPICS]) {
    int64_t steps = 0;
    TRY(get_step_count(opt, slot, &steps));
    words[TENSORS] = mixed(words[TENSORS], (uint64_t)host_tensor_at(opt, slot)->id);
    for (int aspect = 0; aspect < ASPECTS; aspect++)
        words[TENSORS] =
            mixed(words[TENSORS], digest_aspect(opt, call, slot, steps, (enum aspect)aspect));
    return OPTIM_OK;
}

static optim_status digest_all(const optim_optimizer *opt, const struct call *call,
                               uint64_t words[TOPICS]) {
    FOR_EACH_TENSOR (opt, slot)
        TRY(digest_tensor(opt, call, slot, words));
    for (int32_t group = 0; group < group_count_of(opt); group++)
        TRY(digest_group(opt, call, group, words));
    return OPTIM_OK;
}

static optim_status digest_subset(const optim_optimizer *opt, const struct call *call,
                                  int64_t first_new_id, uint64_t words[TOPICS]) {
    for (int64_t i = 0; i < call->id_count; i++) {
        const int32_t slot = slot_of_id(opt, call->ids[i]);
        TRY(digest_tensor(opt, call, slot, words));
        TRY(digest_group(opt, call, tensor_at(opt, slot)->group, words));
    }
    for (int32_t slot = first_slot_from(opt, first_new_id); slot < slot_count_of(opt); slot++)
        if (!host_tensor_at(opt, slot)->removed)
            TRY(digest_tensor(opt, call, slot, words));
    return OPTIM_OK;
}

static uint64_t digest_measurement(const optim_measurement *measurement) {
    uint64_t words[sizeof *measurement / sizeof(uint64_t)], digest = 0;
    memcpy(words, measurement, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        digest = mixed(digest, words[i]);
    return digest;
}

static optim_status digest_inputs(const optim_optimizer *opt, const struct call *call,
                                  uint64_t words[TOPICS]) {
    const struct step_settings *options = step_options_of(opt);
    float loss_scale = 1;
    double multiplier = 1;
    optim_measurement given = {0};
    TRY(read_scalar(opt, &loss_scale, options->loss_scale, sizeof loss_scale));
    TRY(read_scalar(opt, &multiplier, options->grad_multiplier, sizeof multiplier));
    TRY(read_scalar(opt, &given, call->given, sizeof given));
    words[LOSS_SCALE] ^= bits_of((double)loss_scale);
    words[GRAD_MULTIPLIER] = bits_of(multiplier);
    words[GIVEN_MEASUREMENT] = call->given ? digest_measurement(&given) : 0;
    return OPTIM_OK;
}

static uint64_t option_flags(const optim_optimizer *opt) {
    const struct step_settings *options = step_options_of(opt);
    return options->check_finite + 2U * options->zero_grad + 4U * manages_loss_scale(opt) +
           8U * (options->max_grad_norm > 0);
}

optim_status digest_call(const optim_optimizer *opt, const struct call *call, int64_t first_new_id,
                         uint64_t words[TOPICS]) {
    memset(words, 0, TOPICS * sizeof *words);
    words[CALL_KIND] = call->kind;
    words[BACKEND] = is_host(device_of(opt));
    words[CALL_ARGUMENTS] = call->arguments;
    words[GROUP_COUNT] = (uint64_t)group_count_of(opt);
    words[TENSOR_COUNT] = (uint64_t)next_id_of(opt);
    words[TENSORS] = (uint64_t)call->id_count;
    TRY(call->id_count == OPTIM_ALL_TENSORS || call->kind == CREATING
            ? digest_all(opt, call, words)
            : digest_subset(opt, call, first_new_id, words));
    words[STEP_OPTIONS] = mixed(bits_of(step_options_of(opt)->max_grad_norm), option_flags(opt));
    if (!compares_settings(call))
        return OPTIM_OK;
    words[LR_MULTIPLIER] = bits_of(lr_multiplier_of(opt));
    if (manages_loss_scale(opt)) {
        optim_loss_scaling scaling;
        TRY(get_loss_scaling(opt, &scaling));
        words[LOSS_SCALE] = digest_fields(0, scaling_fields, &scaling);
    }
    return reads_gradients(call) ? digest_inputs(opt, call, words) : OPTIM_OK;
}

static uint64_t digest_unscheduled(const optim_optimizer *opt, int32_t group) {
    optim_config config = *config_of_group(opt, group);
    config.lr = config.beta1 = config.beta2 = config.eps = config.weight_decay = config.ema_decay =
        0;
    return digest_fields((uint64_t)group, group_fields, &config);
}

uint64_t digest_signature(const optim_optimizer *opt, const struct call *call) {
    const struct work_list *work = work_of(opt);
    uint64_t digest = mixed(mixed(call->kind, option_flags(opt)), (uint64_t)next_id_of(opt));
    for (int32_t item = 0, group = -1; item < items_in(work); item++) {
        const struct device_tensor *tensor = tensor_at(opt, slot_of_item(work, item));
        const struct host_tensor *host = host_tensor_at(opt, slot_of_item(work, item));
        digest = mixed(mixed(digest, (uint64_t)host->id), item < work->count);
        digest = mixed(mixed(digest, digest_formats(tensor)), host->noise_key);
        if (tensor->group != group)
            digest = mixed(digest, digest_unscheduled(opt, group = tensor->group));
    }
    return digest;
}

const char *topic_name(enum topic topic) {
    static const char *const names[TOPICS] = {[CALL_KIND] = "which call to make",
                                              [BACKEND] = "whether to run on a GPU",
                                              [CALL_ARGUMENTS] = "the options of this call",
                                              [GROUP_COUNT] = "the number of groups",
                                              [TENSOR_COUNT] = "the number of tensors",
                                              [STEP_OPTIONS] = "the step options or loss scaling",
                                              [LOSS_SCALE] = "the loss scale",
                                              [GRAD_MULTIPLIER] = "grad_multiplier",
                                              [LR_MULTIPLIER] = "the lr multiplier",
                                              [GIVEN_MEASUREMENT] = "the measurement",
                                              [GROUPS] = "the groups",
                                              [TENSORS] = "the ids to step",
                                              [DEVICE_VALUES] =
                                                  "device_lr, device_beta1 or device_beta2"};
    return names[topic];
}
