#include "mpi/model.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/numbers.h"
#include "support/random.h"
#include "support/tensors.h"

enum { MOST_RANKS = 8 };

struct recipe recipe_of(const optim_tensor *tensors, int count) {
    struct recipe recipe = {.tensors = tensors,
                            .count = count,
                            .configs = {OPTIM_ADAMW_DEFAULTS, OPTIM_ADAM_DEFAULTS},
                            .sharding = {OPTIM_SHARD_OPTIONS_INIT}};
    world(); /* which chooses the device */
    recipe.configs[0].lr = 0.01;
    recipe.configs[0].seed = 7;
    recipe.configs[1].amsgrad = true;
    recipe.configs[1].beta2 = 0.9;
    recipe.configs[1].weight_decay = 0.1;
    return recipe;
}

struct recipe mixed_recipe(void) {
    static const double half = 0.5;
    static const optim_tensor tensors[] = {
        {.count = 5003},
        {.count = 1},
        {.count = 0},
        {.count = 3, .group = 1, .lr_scale = &half},
        {.count = 17, .dtype = OPTIM_F16},
        {.count = 1501, .dtype = OPTIM_F64, .group = 1},
        {.count = 2049, .dtype = OPTIM_BF16, .group = 1},
        {.count = 777,
         .dtype = OPTIM_BF16,
         .grad_dtype = OPTIM_F32,
         .master_format = OPTIM_MASTER_F32},
        {.count = 900, .grad_dtype = OPTIM_F16},
        {.count = 4099,
         .dtype = OPTIM_BF16,
         .master_format = OPTIM_MASTER_SPLIT8,
         .moment1_format = OPTIM_FORMAT_8BIT,
         .moment2_format = OPTIM_FORMAT_8BIT},
        {.count = 1000,
         .dtype = OPTIM_BF16,
         .master_format = OPTIM_MASTER_STOCHASTIC,
         .group = 1,
         .moment1_format = OPTIM_FORMAT_8BIT,
         .moment2_format = OPTIM_FORMAT_BF16,
         .first_element = 48},
        {.count = 130, .frozen = true},
        {.count = 350, .sparsity = OPTIM_SPARSE, .row_width = 7, .group = 1},
        {.count = 3200,
         .sparsity = OPTIM_SPARSE_LAZY,
         .row_width = 32,
         .dtype = OPTIM_BF16,
         .moment1_format = OPTIM_FORMAT_8BIT,
         .moment2_format = OPTIM_FORMAT_8BIT},
        {.count = 300, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = 3, .dtype = OPTIM_F64},
        {.count = 2, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = 1, .dtype = OPTIM_F16},
        {.count = 1203, MOMENTS(OPTIM_FORMAT_4BIT)},
        {.count = 1107, .dtype = OPTIM_BF16, .group = 1, MOMENTS(OPTIM_FORMAT_4BIT)},
        {.count = 960, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 48, MOMENTS(OPTIM_FORMAT_4BIT)}};
    return recipe_of(tensors, LENGTH(tensors));
}

static void *allocate(int64_t count, size_t each) {
    void *memory = calloc((size_t)count + 1, each);
    EXPECT(memory != NULL);
    return memory;
}

void *copy_to_host(const void *memory, size_t bytes) {
    void *copy = allocate((int64_t)bytes, 1);
    to_host(copy, memory, bytes);
    return copy;
}

void set_element(optim_dtype dtype, void *memory, int64_t index, double value) {
    double encoded = 0;
    encode(dtype, &encoded, 0, value);
    to_device((char *)memory + (size_t)index * width_of(dtype), &encoded, width_of(dtype));
}

void *allocate_for(const struct model *model, size_t bytes) {
    void *zeros = allocate((int64_t)bytes, 1);
    if (model->rank < 0)
        return zeros;
    void *memory = device_allocate(bytes + 1);
    EXPECT(memory != NULL);
    to_device(memory, zeros, bytes);
    free(zeros);
    return memory;
}

void release_for(const struct model *model, void *memory) {
    (model->rank < 0 ? free : device_release)(memory);
}

static optim_dtype working_dtype(const optim_tensor *tensor) {
    return tensor->dtype == OPTIM_F64 ? OPTIM_F64 : OPTIM_F32;
}

static optim_dtype sent_dtype(const optim_tensor *asked) {
    if (asked->grad_dtype)
        return asked->grad_dtype;
    return asked->dtype ? asked->dtype : OPTIM_F32;
}

struct model *make_buffers(int rank, struct recipe recipe) {
    struct model *model = allocate(0, sizeof *model);
    model->recipe = recipe;
    model->rank = rank;
    for (int id = 0; id < recipe.count; id++) {
        optim_tensor *tensor = &model->tensors[id];
        uint64_t seed = (uint64_t)id + (rank > 0 ? (uint64_t)rank << 20 : 0);
        *tensor = recipe.tensors[id];
        tensor->size = sizeof *tensor;
        tensor->dtype = tensor->dtype ? tensor->dtype : OPTIM_F32;
        tensor->grad_dtype = rank < 0 ? working_dtype(tensor) : sent_dtype(tensor);
        tensor->max_rows = rank < 0 ? 0 : tensor->max_rows;
        const size_t bytes = (size_t)tensor->count * width_of(tensor->dtype);
        void *weights = allocate((int64_t)bytes, 1);
        for (int64_t i = 0; i < tensor->count; i++)
            encode(tensor->dtype, weights, i, random_signed(&seed));
        to_device(tensor->data = allocate_for(model, bytes), weights, bytes);
        free(weights);
        model->grads[id] = allocate_for(
            model, (size_t)(tensor->count + MOST_ROWS * tensor->row_width) * sizeof(double));
        model->indices[id] = allocate_for(model, sizeof(int64_t[MOST_RANKS][MOST_ROWS]));
    }
    model->scalars = allocate_for(model, sizeof *model->scalars);
    return model;
}

optim_status add_tensors(struct model *model) {
    optim_status status = optim_add_group(model->optimizer, &model->recipe.configs[1], NULL);
    for (int id = 0; id < model->recipe.count && status == OPTIM_OK; id++) {
        char name[16];
        optim_tensor tensor = model->tensors[id];
        snprintf(name, sizeof name, "t%d", id);
        tensor.name = tensor.name ? tensor.name : name;
        status = optim_add(model->optimizer, &tensor, NULL);
    }
    return status;
}

struct model *make_model(MPI_Comm communicator, struct recipe recipe) {
    const bool plain = communicator == MPI_COMM_NULL;
    struct model *model = make_buffers(plain ? -1 : rank_in(communicator), recipe);
    OK(plain ? optim_create(NULL, &recipe.configs[0], &model->optimizer)
             : create_on_ranks(communicator, &recipe.sharding, recipe.context, &recipe.configs[0],
                               &model->optimizer));
    OK(add_tensors(model));
    return model;
}

void free_model(struct model *model) {
    OK(optim_destroy(model->optimizer));
    for (int id = 0; id < model->recipe.count; id++) {
        release_for(model, model->tensors[id].data);
        release_for(model, model->grads[id]);
        release_for(model, model->indices[id]);
    }
    release_for(model, model->scalars);
    free(model);
}

/* One rank's gradient. A dense one is a single row. */
struct draw {
    int64_t count, width;
    int64_t rows[MOST_ROWS];
    uint64_t seed;
    int largest_eighths; /* of values that are whole eighths; 0 for any values */
};

static struct draw draw_gradient(const struct model *model, bool sparse, int step, int rank,
                                 int id) {
    const optim_tensor *tensor = &model->tensors[id];
    struct draw draw = {.count = 1,
                        .largest_eighths = model->recipe.has_exact_sums       ? 15
                                           : model->recipe.has_exact_f32_sums ? 60000
                                                                              : 0,
                        .width = tensor->count,
                        .seed = (uint64_t)step << 40 | (uint64_t)rank << 20 | (uint64_t)id};
    if (!sparse)
        return draw;
    draw.width = tensor->row_width;
    draw.count = (step + rank) % 4 == 3 ? 0 : 1 + random_below(&draw.seed, MOST_ROWS);
    if (model->recipe.lists_most_rows)
        draw.count = MOST_ROWS;
    for (int64_t i = 0; i < draw.count; i++)
        draw.rows[i] = random_below(&draw.seed, (int)(tensor->count / tensor->row_width));
    return draw;
}

/* Magnitudes differ widely, so that a sum in another order or precision gives other bits. */
static double next_value(struct draw *draw, optim_dtype dtype) {
    const int most = draw->largest_eighths;
    if (most)
        return rounded_to(dtype, (random_below(&draw->seed, 2 * most + 1) - most) / 8.0);
    return rounded_to(dtype, random_magnitude(&draw->seed, -10, 1));
}

static int64_t fill_own(struct model *model, int id, struct draw draw) {
    const optim_dtype dtype = model->tensors[id].grad_dtype;
    void *values = allocate(draw.count * draw.width, width_of(dtype));
    for (int64_t i = 0; i < draw.count * draw.width; i++)
        encode(dtype, values, i, next_value(&draw, dtype));
    to_device(model->indices[id], draw.rows, sizeof draw.rows);
    to_device(model->grads[id], values, (size_t)(draw.count * draw.width) * width_of(dtype));
    free(values);
    return draw.count;
}

static int64_t fill_average(struct model *model, int id, bool sparse, int step, int ranks) {
    const optim_tensor *tensor = &model->tensors[id];
    const optim_dtype working = tensor->grad_dtype, sent = sent_dtype(&model->recipe.tensors[id]);
    const int64_t width = sparse ? tensor->row_width : tensor->count;
    const int64_t rows = sparse ? tensor->count / width : 1;
    double *total = allocate(tensor->count, sizeof *total);
    bool *listed = allocate(rows, sizeof *listed);
    for (int rank = 0; rank < ranks; rank++) {
        struct draw draw = draw_gradient(model, sparse, step, rank, id);
        double *own = allocate(tensor->count, sizeof *own);
        for (int64_t entry = 0; entry < draw.count; entry++) {
            double *row = own + draw.rows[entry] * width;
            listed[draw.rows[entry]] = true;
            for (int64_t i = 0; i < width; i++)
                row[i] = rounded_to(working, row[i] + next_value(&draw, sent));
        }
        for (int64_t i = 0; i < tensor->count; i++)
            total[i] = rounded_to(working, total[i] + own[i]);
        free(own);
    }
    int64_t count = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; listed[row] && i < width; i++)
            encode(working, model->grads[id], count * width + i, total[row * width + i] / ranks);
        if (listed[row])
            model->indices[id][count++] = row;
    }
    free(total);
    free(listed);
    return count;
}

void set_gradients(struct model *model, int step, int ranks) {
    const bool is_steady = model->recipe.is_steady;
    EXPECT(ranks <= MOST_RANKS);
    for (int id = 0; id < model->recipe.count; id++) {
        const optim_tensor *tensor = &model->tensors[id];
        const bool sparse = tensor->sparsity == OPTIM_SPARSE_LAZY_PER_ROW ||
                            (tensor->sparsity != OPTIM_DENSE && (is_steady || step % 5 != 2));
        const int64_t count =
            model->rank < 0
                ? fill_average(model, id, sparse, step, ranks)
                : fill_own(model, id, draw_gradient(model, sparse, step, model->rank, id));
        const optim_rows rows = {OPTIM_ROWS_INIT, .indices = model->indices[id],
                                 .values = model->grads[id], .count = count};
        if (!is_steady && step > 0 && (step + id) % 7 == 0)
            OK(optim_set_grad(model->optimizer, id, NULL));
        else if (sparse)
            OK(optim_set_rows(model->optimizer, id, &rows));
        else
            OK(optim_set_grad(model->optimizer, id, model->grads[id]));
    }
}

optim_report report_of(const struct model *model) {
    optim_report report = {OPTIM_REPORT_INIT};
    OK(optim_get_report(model->optimizer, &report));
    return report;
}

optim_memory memory_of(const struct model *model) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    OK(optim_get_memory(model->optimizer, &memory));
    return memory;
}

void step_both(struct model *sharded, struct model *plain, int step, int ranks) {
    set_gradients(sharded, step, ranks);
    set_gradients(plain, step, ranks);
    OK(optim_step(sharded->optimizer));
    OK(optim_step(plain->optimizer));
}

static void expect_close(optim_dtype dtype, const void *values, const void *wanted, int64_t count,
                         double tolerance) {
    if (tolerance == 0)
        EXPECT(memcmp(values, wanted, (size_t)count * width_of(dtype)) == 0);
    for (int64_t i = 0; tolerance > 0 && i < count; i++)
        NEAR(decode(dtype, values, i), decode(dtype, wanted, i), tolerance);
}

static void expect_same_state(const struct model *sharded, const struct model *plain, int id,
                              optim_state state, double tolerance) {
    const optim_tensor *tensor = &plain->tensors[id];
    const bool by_row = state == OPTIM_ROW_STEPS && tensor->row_width > 0;
    optim_shard shard = {OPTIM_SHARD_INIT};
    OK(optim_get_shard(sharded->optimizer, id, &shard));
    const int64_t unit = by_row ? tensor->row_width : 1;
    const int64_t first = shard.first / unit, count = shard.count / unit;
    double *ours = allocate(count, sizeof *ours), *theirs = allocate(count, sizeof *theirs);
    const optim_status status = optim_read_state(plain->optimizer, id, state, first, count, theirs);
    EXPECT(status == OPTIM_OK || status == OPTIM_ERROR_NOT_FOUND);
    EXPECT(optim_read_state(sharded->optimizer, id, state, first, count, ours) == status);
    expect_close(by_row ? OPTIM_F64 : working_dtype(tensor), ours, theirs, count,
                 by_row ? 0 : tolerance);
    free(ours);
    free(theirs);
}

void expect_same(const struct model *sharded, const struct model *plain, double tolerance) {
    for (int id = 0; id < plain->recipe.count; id++) {
        const optim_tensor *tensor = &plain->tensors[id];
        int64_t steps = 0, wanted_steps = 0;
        set_scene("tensor %d on rank %d", id, sharded->rank);
        void *weights = copy_to_host(sharded->tensors[id].data,
                                     (size_t)tensor->count * width_of(tensor->dtype));
        expect_close(tensor->dtype, weights, tensor->data, tensor->count, tolerance);
        free(weights);
        OK(optim_get_step_count(sharded->optimizer, id, &steps));
        OK(optim_get_step_count(plain->optimizer, id, &wanted_steps));
        EXPECT(steps == wanted_steps);
        for (int state = OPTIM_MOMENT1; state <= OPTIM_ROW_STEPS; state++)
            expect_same_state(sharded, plain, id, (optim_state)state, tolerance);
        expect_same_state(sharded, plain, id, OPTIM_EMA, tolerance);
    }
}

void expect_same_weights_on_all_ranks(const struct model *model, MPI_Comm communicator) {
    for (int id = 0; id < model->recipe.count; id++) {
        const optim_tensor *tensor = &model->tensors[id];
        const size_t bytes = (size_t)tensor->count * width_of(tensor->dtype);
        void *own = copy_to_host(tensor->data, bytes), *first = copy_to_host(own, bytes);
        MPI_Bcast(first, (int)bytes, MPI_BYTE, 0, communicator);
        EXPECT(memcmp(first, own, bytes) == 0);
        free(own);
        free(first);
    }
}

struct twins make_twins(struct recipe recipe) {
    return (struct twins){make_model(world(), recipe), make_model(MPI_COMM_NULL, recipe),
                          size_of(world())};
}

void free_twins(struct twins twins) {
    free_model(twins.sharded);
    free_model(twins.plain);
}

void run_steps(struct twins twins, int first, int end, double tolerance) {
    for (int step = first; step < end; step++) {
        step_both(twins.sharded, twins.plain, step, twins.ranks);
        expect_same(twins.sharded, twins.plain, tolerance);
    }
    expect_same_weights_on_all_ranks(twins.sharded, world());
}

void set_options(struct twins twins, optim_step_options options) {
    options.size = sizeof options;
    OK(optim_set_step_options(twins.sharded->optimizer, &options));
    OK(optim_set_step_options(twins.plain->optimizer, &options));
}

void set_both_gradients(struct twins twins, int step) {
    set_gradients(twins.sharded, step, twins.ranks);
    set_gradients(twins.plain, step, twins.ranks);
}
