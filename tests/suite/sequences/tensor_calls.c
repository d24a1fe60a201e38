#include <stdio.h>

#include "suite/sequences/calls.h"

static struct spec random_spec(struct model *model) {
    struct spec spec = {.count = (int64_t)WIDTH * (1 + pick(model, MOST_ROWS)),
                        .dtype = pick(model, 2) ? OPTIM_F32 : OPTIM_F64,
                        .group = pick(model, model->group_count),
                        .ema = true};
    spec.grad_dtype = spec.dtype;
    if (spec.dtype == OPTIM_F32 && pick(model, 2))
        spec.moment1_format = spec.moment2_format =
            pick(model, 2) ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_4BIT;
    if (pick(model, 4) == 0) {
        spec.sparsity = OPTIM_SPARSE_LAZY;
        spec.row_width = WIDTH;
    }
    return spec;
}

void add_a_tensor(struct model *model) {
    const struct spec spec = random_spec(model);
    struct entry *entry = &model->entries[model->count++];
    *entry = (struct entry){.id = model->next_id++,
                            .given = make_tensor(spec),
                            .owns_state = spec.moment2_format || pick(model, 3),
                            .frozen = pick(model, 6) == 0,
                            .lr_scale = 1};
    entry->has_state = !entry->owns_state || !entry->frozen;
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        entry->ema[i] = entry->values[i].p = entry->grad[i] = 1;
        entry->row_has_gradient[i / WIDTH] = true;
    }
    if (!spec.sparsity && !entry->frozen && pick(model, 3) == 0) {
        entry->given.grad_sum_format = OPTIM_FORMAT_FULL;
        entry->given.grad_sum = make_buffer(part_bytes(&entry->given, P), 0);
    }
    optim_tensor given = entry->owns_state ? without_state(entry->given) : entry->given;
    given.frozen = entry->frozen;
    /* Names come back after their tensors have gone. */
    int64_t id = -1;
    snprintf(entry->name, sizeof entry->name, "tensor %d", pick(model, MOST_TENSORS));
    if (optim_find(model->optimizer, entry->name, &id) == OPTIM_OK)
        entry->name[0] = '\0';
    given.name = entry->name[0] ? entry->name : NULL;
    OK(optim_add(model->optimizer, &given, &id));
    EXPECT(id == entry->id);
    if (given.grad_sum_format)
        add_pass_of(model, entry);
    compare_tensor(model, entry);
}

static void remove_a_tensor(struct model *model) {
    struct entry *entry = pick_entry(model);
    const optim_tensor before = described(model->optimizer, entry->id);
    int64_t id = -1;
    OK(optim_remove(model->optimizer, entry->id));
    REFUSED(optim_set_frozen(model->optimizer, entry->id, true), OPTIM_ERROR_NOT_FOUND,
            "has been removed");
    REFUSED(optim_find(model->optimizer, entry->name, &id), OPTIM_ERROR_NOT_FOUND, "no tensor");
    if (entry->owns_state && entry->has_state)
        REFUSED(optim_add(model->optimizer, &before, NULL), OPTIM_ERROR_INVALID,
                "its state was freed");
    *entry = model->entries[--model->count];
}

void add_or_remove(struct model *model) {
    if (model->count == model->wanted_count && pick(model, 8) == 0)
        model->wanted_count = 2 + pick(model, MOST_TENSORS - 2);
    if (model->count <= model->wanted_count)
        add_a_tensor(model);
    else
        remove_a_tensor(model);
}

/* The old memory becomes a gradient at once, so a search must not find the weights there. */
void move_weights(struct model *model) {
    struct entry *entry = pick_entry(model);
    double values[MOST_ELEMENTS];
    void *old = entry->given.data;
    get(&entry->given, P, values);
    entry->given.data = make_buffer(part_bytes(&entry->given, P), 0);
    put(&entry->given, P, values);
    OK(optim_set_data(model->optimizer, entry->id, entry->given.data));
    if (!entry->given.grad)
        return;
    entry->given.grad = old;
    put(&entry->given, G, entry->grad);
    OK(optim_set_grad(model->optimizer, entry->id, old));
}

void move_onto_another(struct model *model) {
    const struct entry *entry = pick_entry(model), *other = pick_entry(model);
    if (entry == other || part_bytes(&entry->given, P) > part_bytes(&other->given, P))
        return;
    OK(optim_set_data(model->optimizer, entry->id, other->given.data));
    REFUSED(optim_prepare(model->optimizer), OPTIM_ERROR_OVERLAP, "data overlaps data");
    OK(optim_set_data(model->optimizer, entry->id, entry->given.data));
}

void give_the_optimizers_memory(struct model *model) {
    const struct entry *owner = pick_entry(model), *entry = pick_entry(model);
    optim_tensor resized = described(model->optimizer, owner->id);
    optim_optimizer *optimizer = model->optimizer;
    void *state = resized.moment1;
    if (!owner->owns_state || !owner->has_state)
        return;
    resized.name = NULL;
    resized.rows = NULL;
    resized.count = WIDTH;
    REFUSED(optim_add(optimizer, &resized, NULL), OPTIM_ERROR_OVERLAP,
            "state that the optimizer owns");
    REFUSED(optim_set_data(optimizer, entry->id, state), OPTIM_ERROR_OVERLAP, "the optimizer owns");
    REFUSED(optim_set_grad(optimizer, entry->id, state), OPTIM_ERROR_OVERLAP, "the optimizer owns");
    REFUSED(optim_set_step_options(optimizer, &OPTIONS(.skip = state)), OPTIM_ERROR_OVERLAP,
            "the optimizer owns");
}

void change_a_gradient(struct model *model) {
    struct entry *entry = pick_entry(model);
    optim_tensor *given = &entry->given;
    const int64_t row = pick(model, (int)(given->count / WIDTH));
    const bool has_rows = given->sparsity != OPTIM_DENSE && pick(model, 4);
    given->grad = NULL;
    given->rows = NULL;
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        entry->grad[i] = (pick(model, 65) - 32) / 16.0;
        entry->row_has_gradient[i / WIDTH] = !has_rows || i / WIDTH == row;
    }
    if (has_rows) {
        give_rows(given, OPTIM_INDEX_I64, &row, 1, entry->grad + row * WIDTH);
        OK(optim_set_rows(model->optimizer, entry->id, given->rows));
        return;
    }
    if (pick(model, 5)) {
        given->grad = make_buffer(part_bytes(given, P), 0);
        put(given, G, entry->grad);
    }
    OK(optim_set_grad(model->optimizer, entry->id, given->grad));
}

void tune_a_tensor(struct model *model) {
    struct entry *entry = pick_entry(model);
    if (pick(model, 2)) {
        entry->lr_scale = pick(model, 5) / 2.0;
        OK(optim_set_lr_scale(model->optimizer, entry->id, entry->lr_scale));
    } else {
        entry->frozen = pick(model, 3) == 0;
        entry->has_state |= !entry->frozen;
        entry->passes *= !entry->frozen;
        OK(optim_set_frozen(model->optimizer, entry->id, entry->frozen));
    }
    OK(optim_refresh_master(model->optimizer, entry->id));
    if (pick(model, 4) == 0 && optim_restart_ema(model->optimizer, entry->id) == OPTIM_OK)
        model_start_ema(entry);
    compare_tensor(model, entry);
}

void write_state(struct model *model) {
    struct entry *entry = pick_entry(model);
    const int index = pick(model, (int)entry->given.count);
    const double wide = 1 + pick(model, 4);
    const float narrow = (float)wide;
    if (!entry->has_state) {
        REFUSED(optim_set_step_count(model->optimizer, entry->id, 1), OPTIM_ERROR_NOT_FOUND,
                "always been frozen");
        return;
    }
    entry->steps = pick(model, 1000);
    entry->values[index].v = wide;
    if (described(model->optimizer, entry->id).moment2_format == OPTIM_FORMAT_8BIT_AMSGRAD)
        entry->values[index].vmax = fmaxl(entry->values[index].vmax, wide);
    OK(optim_set_step_count(model->optimizer, entry->id, entry->steps));
    OK(optim_write_state(model->optimizer, entry->id, OPTIM_MOMENT2, index, 1,
                         entry->given.dtype == OPTIM_F64 ? (const void *)&wide : &narrow));
    compare_tensor(model, entry);
}

void move_to_another_group(struct model *model) {
    struct entry *entry = pick_entry(model);
    const int32_t group = pick(model, model->group_count);
    OK(optim_set_group(model->optimizer, entry->id, group));
    model_switch(entry, &model->configs[entry->given.group], &model->configs[group]);
    entry->given.group = group;
    compare_tensor(model, entry);
}

void resize_a_tensor(struct model *model) {
    struct entry *entry = pick_entry(model);
    const struct entry old = *entry;
    int64_t sources[MOST_ROWS];
    optim_new_rows rows = {OPTIM_NEW_ROWS_INIT, .row_count = 1 + pick(model, MOST_ROWS),
                           .row_width = WIDTH, .copy_weights = true};
    for (int row = 0; row < MOST_ROWS; row++)
        sources[row] = pick(model, (int)(old.given.count / WIDTH) + 1) - 1;
    rows.sources = make_copy(sources, sizeof sources);
    rows.data = make_buffer((size_t)rows.row_count * WIDTH * part_width(&old.given, P), 0);
    optim_tensor state = TENSOR(rows.row_count * WIDTH, old.given.dtype, .ema = true);
    fill(&state, M, 9);
    state.grad_sum = state.grad;
    rows.state = entry->owns_state ? &state : NULL;
    REFUSED(optim_resize(model->optimizer, entry->id, &rows), OPTIM_ERROR_INVALID, "state is ");
    rows.state = entry->owns_state ? NULL : &state;
    OK(optim_resize(model->optimizer, entry->id, &rows));
    if (has_gradient(&old) && !old.frozen)
        REFUSED(optim_prepare(model->optimizer), OPTIM_ERROR_INVALID, "since optim_resize");
    OK(optim_set_grad(model->optimizer, entry->id, NULL));
    entry->passes = 0;
    entry->given.data = rows.data;
    entry->given.count = rows.row_count * WIDTH;
    entry->given.grad = NULL;
    entry->given.rows = NULL;
    for (int i = 0; i < MOST_ELEMENTS; i++) {
        const int64_t from = sources[i / WIDTH] * WIDTH + i % WIDTH;
        entry->values[i] = from < 0 ? (struct reference){0} : old.values[from];
        entry->ema[i] = from < 0 ? 0 : old.ema[from];
    }
    compare_tensor(model, entry);
}
