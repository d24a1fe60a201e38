/* Seeded runs, whose averages are held to a plain loop over all weights at every step. */
#include "support/checkpoints.h"
#include "support/numbers.h"
#include "support/random.h"

enum { ROWS = 9, MOST_WIDTH = 37, MOST = ROWS * MOST_WIDTH, STEPS = 60, LISTED = 2 };

#define TABLE(kind, width)                                                                         \
    .count = (int64_t)ROWS * (width), .sparsity = (kind), .row_width = (width)

enum buffers { OPTIMIZERS, OWN, OWN_WITH_STAMPS };

/* Group 1 is offloaded, and skips a tensor with an overflow. */
static const struct {
    struct spec spec;
    enum buffers buffers;
} kinds[] = {{{MOST, .dtype = OPTIM_F32}, OPTIMIZERS},
             {{MOST, OPTIM_BF16, 1, .master_format = OPTIM_MASTER_SPLIT16}, OPTIMIZERS},
             {{MOST, OPTIM_F32, MOMENTS(OPTIM_FORMAT_8BIT)}, OWN},
             {{5, OPTIM_F64, .group = 1}, OWN},
             {{TABLE(OPTIM_SPARSE, 3), .dtype = OPTIM_F16}, OPTIMIZERS},
             {{TABLE(OPTIM_SPARSE_LAZY, 32), .dtype = OPTIM_F32, .group = 1}, OPTIMIZERS},
             {{TABLE(OPTIM_SPARSE_LAZY, 1), .dtype = OPTIM_F64}, OPTIMIZERS},
             {{TABLE(OPTIM_SPARSE_LAZY_PER_ROW, MOST_WIDTH), .dtype = OPTIM_BF16}, OPTIMIZERS},
             {{TABLE(OPTIM_SPARSE_LAZY, 16), .dtype = OPTIM_F32}, OWN_WITH_STAMPS},
             {{TABLE(OPTIM_SPARSE_LAZY, 5), .dtype = OPTIM_BF16, .group = 1}, OWN},
             {{TABLE(OPTIM_SPARSE_LAZY_PER_ROW, 4), .dtype = OPTIM_F64}, OWN}};

enum { TENSORS = LENGTH(kinds) };

struct trainer {
    optim_optimizer *optimizer;
    uint64_t seed;
    optim_config configs[2];
    optim_tensor tensors[TENSORS];
    int32_t *skip;
    bool has_started;
    long double averages[TENSORS][MOST];
};

static void put_random(struct trainer *trainer, const optim_tensor *tensor, enum part part) {
    double values[MOST];
    for (int i = 0; i < MOST; i++)
        values[i] = random_below(&trainer->seed, 8) ? random_signed(&trainer->seed) : 0;
    put(tensor, part, values);
}

static struct trainer *make_trainer(uint64_t seed) {
    struct trainer *trainer = make_scratch(sizeof *trainer);
    trainer->seed = seed;
    trainer->configs[0] = base_config();
    trainer->configs[0].ema_decay = 0.9;
    trainer->configs[1] = trainer->configs[0];
    trainer->configs[1].offload = true;
    trainer->configs[1].max_tensor_norm = (double)INFINITY;
    trainer->optimizer = test_optimizer(trainer->configs[0]);
    trainer->skip = make_buffer(sizeof(int32_t), 0);
    OK(optim_add_group(trainer->optimizer, &trainer->configs[1], NULL));
    OK(optim_set_step_options(trainer->optimizer, &OPTIONS(.skip = trainer->skip)));
    for (int id = 0; id < TENSORS; id++) {
        struct spec spec = kinds[id].spec;
        spec.ema = true;
        optim_tensor tensor = make_tensor(spec);
        fill(&tensor, E, 0);
        if (kinds[id].buffers == OWN_WITH_STAMPS)
            give_stamps(&tensor);
        trainer->tensors[id] = kinds[id].buffers == OPTIMIZERS ? without_state(tensor) : tensor;
        OK(optim_add(trainer->optimizer, &trainer->tensors[id], NULL));
    }
    return trainer;
}

static const double *weights_of(const struct trainer *trainer, int id) {
    const double *master = read_doubles(trainer->optimizer, id, OPTIM_MASTER);
    double *weights = make_scratch(sizeof(double[MOST]));
    get(&trainer->tensors[id], P, weights);
    return master ? master : weights;
}

/* Until the first step that is not skipped, the averages are the weights, however those change. */
static void overwrite_weights(struct trainer *trainer) {
    for (int id = 0; id < TENSORS; id++) {
        const bool may_lag =
            trainer->tensors[id].sparsity >= OPTIM_SPARSE_LAZY && kinds[id].buffers != OWN;
        if (trainer->has_started && (may_lag || random_below(&trainer->seed, 20)))
            continue;
        put_random(trainer, &trainer->tensors[id], P);
        const double *weights = weights_of(trainer, id);
        for (int i = 0; !trainer->has_started && i < trainer->tensors[id].count; i++)
            trainer->averages[id][i] = weights[i];
    }
}

static void choose_gradient(struct trainer *trainer, int id) {
    optim_tensor *tensor = &trainer->tensors[id];
    const int choice = random_below(&trainer->seed, 8);
    const bool is_dense = tensor->sparsity == OPTIM_DENSE ||
                          (choice == 2 && tensor->sparsity != OPTIM_SPARSE_LAZY_PER_ROW);
    const int64_t rows[LISTED] = {random_below(&trainer->seed, ROWS),
                                  random_below(&trainer->seed, 2)};
    if (is_dense) {
        tensor->rows = NULL;
        tensor->grad = make_buffer(part_bytes(tensor, G), 0);
    } else {
        give_rows(tensor, OPTIM_INDEX_I64, rows, LISTED, (double[MOST]){0});
    }
    put_random(trainer, tensor, G);
    if (choice == 3 && tensor->group == 1)
        put_at(tensor, G, 0, (double)INFINITY);
    OK(optim_set_frozen(trainer->optimizer, id, choice == 0));
    OK(is_dense || choice == 1
           ? optim_set_grad(trainer->optimizer, id, choice == 1 ? NULL : tensor->grad)
           : optim_set_rows(trainer->optimizer, id, tensor->rows));
}

static void step_somehow(struct trainer *trainer) {
    const int way = random_below(&trainer->seed, 3);
    if (way == 0) {
        OK(optim_step(trainer->optimizer));
        return;
    }
    OK(optim_apply(trainer->optimizer, NULL, way == 1 ? OPTIM_ALL_TENSORS : 0, NULL));
    for (int64_t id = TENSORS - 1; way == 2 && id >= 0; id--)
        if (random_below(&trainer->seed, 3))
            OK(optim_apply(trainer->optimizer, &id, 1, NULL));
    OK(optim_finish(trainer->optimizer));
}

static void train(struct trainer *trainer, int step) {
    static const double decays[] = {0.999, 0.9, 0.7, 0.5, 1e-3, 1e-300};
    const int32_t skip = step == 0 || random_below(&trainer->seed, 6) == 0;
    overwrite_weights(trainer);
    for (int group = 0; group < 2; group++) {
        if (random_below(&trainer->seed, 3) == 0)
            trainer->configs[group].ema_decay = decays[random_below(&trainer->seed, 11) / 2];
        OK(optim_set_config(trainer->optimizer, group, &trainer->configs[group]));
    }
    for (int id = 0; id < TENSORS; id++)
        choose_gradient(trainer, id);
    to_device(trainer->skip, &skip, sizeof skip);
    step_somehow(trainer);
    trainer->has_started |= !skip;
    for (int id = 0; !skip && id < TENSORS; id++) {
        const double *weights = weights_of(trainer, id);
        const double share = 1 - trainer->configs[trainer->tensors[id].group].ema_decay;
        for (int i = 0; i < trainer->tensors[id].count; i++)
            trainer->averages[id][i] += share * (weights[i] - trainer->averages[id][i]);
    }
}

/* A buffer of the caller's with no stamps is up to date by itself. */
static void expect_plain_averages(const struct trainer *trainer) {
    for (int id = 0; id < TENSORS; id++) {
        const optim_tensor *tensor = &trainer->tensors[id];
        double *values = read_doubles(trainer->optimizer, id, OPTIM_EMA);
        if (kinds[id].buffers == OWN && trainer->has_started)
            get(tensor, E, values);
        for (int i = 0; i < tensor->count; i++)
            NEAR(values[i], (double)trainer->averages[id][i],
                 tensor->dtype == OPTIM_F64 ? 1e-12 : 2e-6);
    }
}

static void expect_them_in_the_weights(const struct trainer *trainer) {
    const double *averages[TENSORS];
    for (int id = 0; id < TENSORS; id++)
        averages[id] = read_doubles(trainer->optimizer, id, OPTIM_EMA);
    OK(optim_use_ema(trainer->optimizer, true));
    for (int id = 0; id < TENSORS; id++) {
        const optim_tensor *tensor = &trainer->tensors[id];
        double weights[MOST];
        get(tensor, P, weights);
        EXPECT(same_bytes(read_doubles(trainer->optimizer, id, OPTIM_EMA), averages[id],
                          (size_t)tensor->count * sizeof(double)));
        for (int i = 0; i < tensor->count; i++)
            EXPECT(weights[i] == rounded_to(tensor->dtype, averages[id][i]));
    }
    OK(optim_use_ema(trainer->optimizer, false));
}

TEST(ema, is_a_plain_loop_over_all_weights_whatever_a_step_leaves_out) {
    for (uint64_t seed = 1; seed <= 2; seed++) {
        struct trainer *trainer = make_trainer(seed);
        for (int step = 0; step < STEPS; step++) {
            set_scene("seed %d, step %d", (int)seed, step);
            train(trainer, step);
            expect_plain_averages(trainer);
            if (step % 16 == 0)
                expect_them_in_the_weights(trainer);
        }
        release_buffers();
    }
}

TEST(ema, has_the_same_bits_after_looking_saving_and_resuming) {
    struct tape tape = {0};
    struct trainer *plain = make_trainer(3), *trainer = make_trainer(3);
    for (int step = 0; step < 12; step++) {
        train(plain, step);
        train(trainer, step);
        if (step % 4 != 0)
            continue;
        struct trainer *resumed = make_trainer(trainer->seed);
        expect_them_in_the_weights(trainer);
        OK(SAVE(trainer->optimizer, &tape, .weights = true));
        OK(LOAD(resumed->optimizer, &tape, .weights = true));
        memcpy(resumed->configs, trainer->configs, sizeof trainer->configs);
        resumed->has_started = trainer->has_started;
        trainer = resumed;
    }
    EXPECT(fingerprint(trainer->optimizer) == fingerprint(plain->optimizer));
}
