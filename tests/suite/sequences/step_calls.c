#include "suite/sequences/calls.h"

static optim_config random_group(struct model *model) {
    optim_config config = base_config();
    config.lr = pick(model, 4) / 64.0;
    config.maximize = pick(model, 2);
    config.beta1 = pick(model, 3) ? 0.9 : 0.96;
    config.beta2 = 0.9999;
    config.eps = 0.125;
    config.weight_decay = pick(model, 2) / 8.0;
    config.decoupled_decay = pick(model, 2);
    config.amsgrad = pick(model, 2);
    config.ema_decay = pick(model, 3) / 4.0;
    return config;
}

static void set_group(struct model *model, int group, const optim_config *config) {
    for (struct entry *entry = model->entries; entry < model->entries + model->count; entry++)
        if (entry->given.group == group)
            model_switch(entry, &model->configs[group], config);
    model->configs[group] = *config;
}

void change_groups(struct model *model) {
    const optim_config config = random_group(model);
    int32_t group = pick(model, model->group_count + 1) - 1;
    const int choice = pick(model, 8);
    if (choice == 0 && model->group_count < MOST_GROUPS) {
        OK(optim_add_group(model->optimizer, &config, &group));
        EXPECT(group == model->group_count);
        model->configs[model->group_count++] = config;
        return;
    }
    OK(choice % 2 ? optim_set_lr(model->optimizer, group, config.lr)
                  : optim_set_config(model->optimizer, group, &config));
    for (int each = 0; each < model->group_count; each++) {
        if (group != each && group != OPTIM_ALL_GROUPS)
            continue;
        model->configs[each].lr = config.lr;
        if (choice % 2 == 0)
            set_group(model, each, &config);
    }
    compare_all(model);
}

void change_options(struct model *model) {
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    const float *address = NULL;
    model->grad_multiplier = pick(model, 2) ? 1 : -0.5;
    model->zeroes_grad = pick(model, 8) == 0;
    model->lr_multiplier = pick(model, 4) / 2.0;
    OK(optim_set_lr_multiplier(model->optimizer, model->lr_multiplier));
    OK(optim_set_step_options(
        model->optimizer,
        &OPTIONS(.grad_multiplier = make_copy(&model->grad_multiplier, sizeof(double)),
                 .zero_grad = model->zeroes_grad)));
    scaling.scale = model->loss_scale = pick(model, 3) ? 0 : 2;
    scaling.growth_factor = 1;
    OK(optim_set_loss_scaling(model->optimizer, model->loss_scale != 0 ? &scaling : NULL));
    const optim_status wanted = model->loss_scale != 0 ? OPTIM_OK : OPTIM_ERROR_NOT_FOUND;
    EXPECT(optim_get_loss_scaling(model->optimizer, &scaling) == wanted);
    EXPECT(optim_get_loss_scale_address(model->optimizer, &address) == wanted);
    EXPECT(scaling.scale == model->loss_scale);
}

static void compare_norm(const struct model *model, const struct entry *entry) {
    double norm = 0, squares = 0;
    OK(optim_get_grad_norms(model->optimizer, &entry->id, 1, &norm, NULL));
    const double *grad = gradient_for_step(entry);
    for (int i = 0; grad && i < entry->given.count; i++)
        if (entry->row_has_gradient[i / WIDTH])
            squares += grad[i] * grad[i];
    if (!grad)
        EXPECT(isnan(norm));
    else
        NEAR(norm, sqrt(squares) * fabs(model->grad_multiplier) / fmax(model->loss_scale, 1),
             1e-12);
}

static void model_add(const struct model *model, struct entry *entry) {
    if (!entry->given.grad_sum_format || entry->frozen || !entry->given.grad)
        return;
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        entry->sum[i] = (entry->passes > 0 ? entry->sum[i] : 0) + entry->grad[i];
        entry->grad[i] *= !model->zeroes_grad;
    }
    entry->passes++;
}

void add_pass_of(struct model *model, struct entry *entry) {
    OK(optim_accumulate(model->optimizer, &entry->id, 1));
    model_add(model, entry);
}

void add_or_drop_passes(struct model *model) {
    struct entry *entry = pick_entry(model);
    const int choice = pick(model, 8);
    if (!entry->given.grad_sum_format) {
        REFUSED(optim_accumulate(model->optimizer, &entry->id, 1), OPTIM_ERROR_NOT_FOUND,
                "no grad_sum");
    } else if (choice == 0) {
        OK(optim_set_pass_count(model->optimizer, entry->id, entry->passes = 0));
    } else if (choice < 4) {
        add_pass_of(model, entry);
    } else {
        OK(optim_accumulate(model->optimizer, NULL, OPTIM_ALL_TENSORS));
        for (int i = 0; i < model->count; i++)
            model_add(model, &model->entries[i]);
    }
    compare_tensor(model, entry);
}

void step_all(struct model *model) {
    optim_report report = {OPTIM_REPORT_INIT};
    const bool keeps_norms = pick(model, 2);
    OK(optim_release_graphs(model->optimizer));
    OK(optim_keep_grad_norms(model->optimizer, keeps_norms));
    OK(optim_step(model->optimizer));
    OK(optim_get_report(model->optimizer, &report));
    for (struct entry *entry = model->entries; entry < model->entries + model->count; entry++) {
        if (keeps_norms)
            compare_norm(model, entry);
        report.tensors_updated -= gradient_for_step(entry) != NULL;
        model_update(model, entry);
    }
    model_end_step(model);
    EXPECT(!report.skipped && report.tensors_updated == 0);
    compare_all(model);
}

void look_at_averages(struct model *model) {
    const struct entry *entry = pick_entry(model);
    if (!described(model->optimizer, entry->id).ema)
        return;
    OK(optim_use_ema(model->optimizer, true));
    for (int i = 0; i < entry->given.count; i++)
        NEAR(at(&entry->given, P, i), (double)entry->ema[i], 1e-5);
    OK(optim_use_ema(model->optimizer, false));
    compare_all(model);
}

void step_some(struct model *model) {
    struct entry *entries[] = {pick_entry(model), pick_entry(model)};
    const int64_t ids[] = {entries[0]->id, entries[1]->id}, count = ids[0] == ids[1] ? 1 : 2;
    optim_measurement *measurement =
        model->loss_scale != 0 ? make_buffer(sizeof *measurement, 0) : NULL;
    if (measurement)
        OK(optim_measure(model->optimizer, ids, count, false, measurement));
    OK(optim_apply(model->optimizer, ids, count, measurement));
    OK(optim_finish(model->optimizer));
    for (int i = 0; i < count; i++)
        model_update(model, entries[i]);
    model_end_step(model);
    for (int i = 0; i < count; i++)
        compare_tensor(model, entries[i]);
}

void step_a_layer(struct model *model) {
    struct entry *entry = pick_entry(model);
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    float inputs[MOST_ELEMENTS];
    const float one = 1;
    for (int i = 0; i < MOST_ELEMENTS; i++)
        inputs[i] = (float)entry->grad[i];
    const optim_linear layer = {OPTIM_LINEAR_INIT, .sgemm = outer_product,
                                .inputs = inputs,  .output_grads = &one,
                                .batch = 1,        .in_features = entry->given.count,
                                .out_features = 1};
    if (!entry->given.grad)
        return;
    OK(optim_context_get_info(optim_get_context(model->optimizer), &info));
    OK(optim_set_grad(model->optimizer, entry->id, NULL));
    const bool can = info.backend == OPTIM_BACKEND_CPU && model->loss_scale == 0 &&
                     entry->given.dtype == OPTIM_F32 && entry->given.sparsity == OPTIM_DENSE &&
                     !entry->given.grad_sum_format;
    EXPECT(optim_apply_linear(model->optimizer, entry->id, &layer) ==
           (can ? OPTIM_OK : OPTIM_ERROR_UNSUPPORTED));
    if (can) {
        OK(optim_apply(model->optimizer, NULL, 0, NULL));
        OK(optim_finish(model->optimizer));
        model_update(model, entry);
        model_end_step(model);
    }
    entry->given.grad = NULL;
    compare_tensor(model, entry);
}

/* A load does not bring gradients back, so this step must not zero them. */
void save_and_go_back(struct model *model) {
    struct tape tape = {0};
    if (model->zeroes_grad)
        return;
    OK(SAVE(model->optimizer, &tape, .weights = true));
    OK(optim_set_lr(model->optimizer, OPTIM_ALL_GROUPS, 1));
    OK(optim_set_lr_multiplier(model->optimizer, 0.75));
    OK(optim_set_lr_scale(model->optimizer, pick_entry(model)->id, 3));
    OK(optim_step(model->optimizer));
    OK(LOAD(model->optimizer, &tape, .weights = true));
    for (struct entry *entry = model->entries; entry < model->entries + model->count; entry++)
        if (entry->passes > 0)
            OK(optim_set_pass_count(model->optimizer, entry->id, entry->passes));
    compare_all(model);
}
