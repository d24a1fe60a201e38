#include "suite/sequences/model.h"

bool has_gradient(const struct entry *entry) {
    return entry->given.grad || entry->given.rows;
}

const double *gradient_for_step(const struct entry *entry) {
    if (entry->given.grad_sum_format)
        return entry->passes > 0 ? entry->sum : NULL;
    return has_gradient(entry) && !entry->frozen ? entry->grad : NULL;
}

void model_start_ema(struct entry *entry) {
    for (int i = 0; i < MOST_ELEMENTS; i++)
        entry->ema[i] = entry->values[i].p;
}

void model_switch(struct entry *entry, const optim_config *from, const optim_config *to) {
    for (int i = 0; to->amsgrad && !from->amsgrad && i < MOST_ELEMENTS; i++)
        entry->values[i].vmax = entry->values[i].v;
    if (from->ema_decay == 0)
        model_start_ema(entry);
}

void model_update(const struct model *model, struct entry *entry) {
    const double *grad = gradient_for_step(entry);
    if (!grad)
        return;
    entry->passes = 0;
    const double factor = model->grad_multiplier / (model->loss_scale != 0 ? model->loss_scale : 1);
    const optim_config *config = &model->configs[entry->given.group];
    entry->steps++;
    const optim_tensor now = described(model->optimizer, entry->id);
    for (int i = 0; i < entry->given.count; i++) {
        if (entry->row_has_gradient[i / WIDTH])
            reference_step_as(&now, &entry->values[i], grad[i] * factor, config,
                              entry->lr_scale * model->lr_multiplier, entry->steps);
        if (model->zeroes_grad && grad == entry->grad)
            entry->grad[i] = 0;
    }
}

void model_end_step(struct model *model) {
    for (struct entry *entry = model->entries; entry < model->entries + model->count; entry++)
        for (int i = 0; i < entry->given.count; i++)
            entry->ema[i] += (1 - model->configs[entry->given.group].ema_decay) *
                             (entry->values[i].p - entry->ema[i]);
}

static void read_part(const struct model *model, const struct entry *entry, enum part part,
                      double *values) {
    float floats[MOST_ELEMENTS];
    const bool f64 = entry->given.dtype == OPTIM_F64;
    if (part == P) {
        get(&entry->given, P, values);
        return;
    }
    OK(optim_read_state(model->optimizer, entry->id,
                        part == E ? OPTIM_EMA : (optim_state)(part - M), 0, entry->given.count,
                        f64 ? (void *)values : floats));
    for (int i = 0; !f64 && i < entry->given.count; i++)
        values[i] = (double)floats[i];
}

static long double *value_in(struct reference *values, enum part part) {
    return part == P ? &values->p : part == M ? &values->m : part == V ? &values->v : &values->vmax;
}

/* A moment in blocks may be off by a rounding. */
static void compare_part(const struct model *model, struct entry *entry, enum part part) {
    const double error = entry->given.dtype == OPTIM_F64 ? 1e-12 : 1e-5;
    const optim_tensor now = described(model->optimizer, entry->id);
    double values[MOST_ELEMENTS], gaps[MOST_ELEMENTS] = {0}, largest = part == P || part == E;
    if (part >= M && part <= VMAX)
        get_gaps(&now, part, gaps);
    read_part(model, entry, part, values);
    for (int i = 0; i < entry->given.count; i++)
        largest = fmax(largest, fmax(fabs(values[i]), part == M ? 1 : 0));
    for (int i = 0; i < entry->given.count; i++) {
        long double *wanted = part == E ? &entry->ema[i] : value_in(&entry->values[i], part);
        NEAR(values[i], (double)*wanted, largest * error + gaps[i]);
        *wanted = values[i];
    }
}

void compare_tensor(const struct model *model, struct entry *entry) {
    const optim_tensor now = described(model->optimizer, entry->id);
    const bool amsgrad = model->configs[entry->given.group].amsgrad;
    int64_t steps = -1, found = -1;
    optim_shard shard = {OPTIM_SHARD_INIT};
    OK(optim_get_step_count(model->optimizer, entry->id, &steps));
    OK(optim_get_shard(model->optimizer, entry->id, &shard));
    EXPECT(steps == entry->steps && shard.count == entry->given.count);
    EXPECT(now.data == entry->given.data && now.grad == entry->given.grad);
    EXPECT(now.group == entry->given.group && now.frozen == entry->frozen);
    EXPECT(*now.lr_scale == entry->lr_scale && (now.step != NULL) == entry->has_state);
    EXPECT((now.moment2_max != NULL) == (entry->has_state && amsgrad));
    if (entry->name[0]) {
        OK(optim_find(model->optimizer, entry->name, &found));
        EXPECT(found == entry->id && strcmp(now.name, entry->name) == 0);
    }
    if (entry->given.grad_sum_format) {
        OK(optim_get_pass_count(model->optimizer, entry->id, &found));
        EXPECT(found == entry->passes);
    }
    compare_part(model, entry, P);
    for (enum part part = M; entry->has_state && part <= (amsgrad ? VMAX : V); part++)
        compare_part(model, entry, part);
    EXPECT((now.ema != NULL) == (entry->has_state && model->configs[now.group].ema_decay > 0));
    if (now.ema)
        compare_part(model, entry, E);
}

static void compare_memory(const struct model *model) {
    optim_memory memory = memory_of(model->optimizer);
    for (const struct entry *entry = model->entries; entry < model->entries + model->count;
         entry++) {
        const optim_tensor now = described(model->optimizer, entry->id);
        if (!entry->owns_state || !entry->has_state)
            continue;
        memory.moment1 -= (int64_t)part_bytes(&now, M);
        memory.moment2 -= (int64_t)part_bytes(&now, V);
        memory.moment2_max -= now.moment2_max ? (int64_t)part_bytes(&now, VMAX) : 0;
        memory.ema -= now.ema ? (int64_t)part_bytes(&now, E) : 0;
    }
    EXPECT(memory.ema == 0 && memory.moment1 == 0 && memory.moment2 == 0 &&
           memory.moment2_max == 0);
}

void compare_all(struct model *model) {
    int64_t ids[MOST_TENSORS], count = 0, sum = 0;
    int32_t groups = 0;
    double multiplier = 0;
    OK(optim_list_tensors(model->optimizer, ids, MOST_TENSORS, &count));
    OK(optim_get_group_count(model->optimizer, &groups));
    OK(optim_get_lr_multiplier(model->optimizer, &multiplier));
    EXPECT(count == model->count && groups == model->group_count &&
           multiplier == model->lr_multiplier);
    for (int i = 0; i < model->count; i++) {
        compare_tensor(model, &model->entries[i]);
        EXPECT(i == 0 || ids[i - 1] < ids[i]);
        sum += ids[i] - model->entries[i].id;
    }
    EXPECT(sum == 0);
    for (int group = 0; group < model->group_count; group++) {
        optim_config config = base_config();
        OK(optim_get_config(model->optimizer, group, &config));
        EXPECT(config.lr == model->configs[group].lr &&
               config.amsgrad == model->configs[group].amsgrad);
    }
    compare_memory(model);
}
