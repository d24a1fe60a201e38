/* What each feature costs beside the ordinary step, and how steps fare beside busy cores. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "speed.h"

/* A lazy table lists one in so many of its rows at each step, and at least one. */
enum { ROW_WIDTH = 64, LISTS = 16, GROUPS = 20 };

struct feature {
    const char *name;
    void (*call)(void *trial);
    double bytes; /* that it must move for each element of the model */
    int format;   /* in `formats` */
    double max_grad_norm, max_norm_ratio, ema_decay;
    bool scales_loss, has_groups, is_lazy, has_file;
};

struct trial {
    struct model model;
    optim_tensor *with_state;
    int64_t calls;
    int64_t **rows; /* of each lazy table */
    void *scratch;  /* as long as the file, or as any tensor in f32 */
    char path[32];
};

#define FOR_EACH_TENSOR(trial, i) for (int64_t i = 0; (i) < (trial)->model.workload.tensors; (i)++)

static int64_t width_of(const optim_tensor *tensor) {
    return tensor->count % ROW_WIDTH == 0 ? ROW_WIDTH : 1;
}

static int64_t rows_listed(const optim_tensor *table) {
    return (table->count / table->row_width + LISTS - 1) / LISTS;
}

static void step(void *trial) {
    step_optimizer(((struct trial *)trial)->model.optimizer);
}

static void measure(void *trial) {
    optim_measurement measurement;
    require(optim_measure(((struct trial *)trial)->model.optimizer, NULL, OPTIM_ALL_TENSORS, false,
                          &measurement));
}

static void step_on_schedule(void *argument) {
    struct trial *trial = argument;
    const optim_schedule cosine = {OPTIM_SCHEDULE_INIT, 100, 1000000, 0.1, OPTIM_LR_COSINE};
    double multiplier = 0;
    require(optim_schedule_at(&cosine, trial->calls++, &multiplier));
    require(optim_set_lr_multiplier(trial->model.optimizer, multiplier));
    step(trial);
}

static void step_one_by_one(void *argument) {
    struct trial *trial = argument;
    FOR_EACH_TENSOR (trial, i)
        require(optim_apply(trial->model.optimizer, &i, 1, NULL));
    require(optim_finish(trial->model.optimizer));
}

static void step_new_gradients(void *argument) {
    struct trial *trial = argument;
    FOR_EACH_TENSOR (trial, i) {
        require(optim_set_grad(trial->model.optimizer, i, NULL));
        require(optim_set_grad(trial->model.optimizer, i, trial->with_state[i].grad));
    }
    step(trial);
}

static void call_kernel(void *argument) {
    struct trial *trial = argument;
    require(optim_adam_multi(optim_get_context(trial->model.optimizer), &trial->model.config, 1,
                             trial->with_state, trial->model.workload.tensors));
}

static void step_rows(void *argument) {
    struct trial *trial = argument;
    const int64_t list = trial->calls++ % LISTS;
    FOR_EACH_TENSOR (trial, i) {
        const optim_tensor *table = &trial->model.tensors[i];
        const int64_t listed = rows_listed(table);
        const optim_rows rows = {OPTIM_ROWS_INIT, .indices = trial->rows[i] + list * listed,
                                 .values = table->grad, .count = listed};
        require(optim_set_rows(trial->model.optimizer, i, &rows));
    }
    step(trial);
}

static void copy_state(void *argument) {
    struct trial *trial = argument;
    FOR_EACH_TENSOR (trial, i) {
        const int64_t count = trial->with_state[i].count;
        require(
            optim_read_state(trial->model.optimizer, i, OPTIM_MOMENT2, 0, count, trial->scratch));
        require(
            optim_write_state(trial->model.optimizer, i, OPTIM_MOMENT2, 0, count, trial->scratch));
    }
}

static void resize(void *argument) {
    struct trial *trial = argument;
    FOR_EACH_TENSOR (trial, i) {
        const optim_tensor *tensor = &trial->with_state[i];
        const optim_new_rows rows = {OPTIM_NEW_ROWS_INIT, .data = tensor->data,
                                     .row_count = tensor->count / width_of(tensor),
                                     .row_width = width_of(tensor)};
        require(optim_resize(trial->model.optimizer, i, &rows));
    }
}

static void switch_amsgrad(void *argument) {
    struct model *model = &((struct trial *)argument)->model;
    for (int turn = 0; turn < 2; turn++) {
        model->config.amsgrad = !model->config.amsgrad;
        require(optim_set_config(model->optimizer, 0, &model->config));
    }
}

static bool discard(void *user, const void *bytes, size_t count) {
    (void)user, (void)bytes, (void)count;
    return true;
}

static void save(void *trial) {
    const optim_io io = {OPTIM_IO_INIT, .write = discard};
    require(optim_save(((struct trial *)trial)->model.optimizer,
                       &(optim_save_options){OPTIM_SAVE_OPTIONS_INIT, .io = &io, .weights = true}));
}

static void load(void *argument) {
    struct trial *trial = argument;
    const optim_load_options from = {OPTIM_LOAD_OPTIONS_INIT, .path = trial->path, .weights = true};
    require(optim_load(trial->model.optimizer, &from));
}

/* Into memory that is already mapped, as the state is. */
static void read_file(void *argument) {
    struct trial *trial = argument;
    FILE *file = fopen(trial->path, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0)
        fail("cannot open %s", trial->path);
    const long bytes = ftell(file);
    if (!trial->calls++) {
        free(trial->scratch);
        trial->scratch = allocate(bytes, 1);
    }
    if (fseek(file, 0, SEEK_SET) != 0 || fread(trial->scratch, (size_t)bytes, 1, file) != 1 ||
        fclose(file) != 0)
        fail("cannot read %s", trial->path);
}

enum { BF16 = 1, EIGHT_BITS = 4, STEPS_BESIDE_BUSY_CORES = 4 };

static const struct feature features[] = {
    {"ordinary step", step, .bytes = 28},
    {"clipping", step, 32, .max_grad_norm = 1},
    {"average", step, 36, .ema_decay = 0.999},
    {"lazy rows", step_rows, 28.0 / LISTS, .is_lazy = true},
    {"lazy rows, average", step_rows, 36.0 / LISTS, .is_lazy = true, .ema_decay = 0.999},
    {"lazy rows, clipping", step_rows, 32.0 / LISTS, .is_lazy = true, .max_grad_norm = 1},
    {"norm", measure, .bytes = 4},
    {"norm of bf16", measure, 2, .format = BF16},
    {"clipping each tensor", step, 32, .max_norm_ratio = 1.05},
    {"loss scaling", step, 32, .scales_loss = true},
    {"schedule", step_on_schedule, .bytes = 28},
    {"many groups", step, 28, .has_groups = true},
    {"new gradients", step_new_gradients, .bytes = 28},
    {"a call for each tensor", step_one_by_one, .bytes = 28},
    {"optim_adam_multi", call_kernel, .bytes = 28},
    {"read and write v", copy_state, .bytes = 16},
    {"read and write 8-bit v", copy_state, 10.125, .format = EIGHT_BITS},
    {"resize", resize, .bytes = 24},
    {"AMSGrad on and off", switch_amsgrad, .bytes = 12},
    {"save to a callback", save, .bytes = 24},
    {"load", load, 24, .has_file = true}};

static void start_tables(struct trial *trial) {
    trial->rows = allocate(trial->model.workload.tensors, sizeof *trial->rows);
    FOR_EACH_TENSOR (trial, i) {
        optim_tensor *table = &trial->model.tensors[i];
        table->sparsity = OPTIM_SPARSE_LAZY;
        table->row_width = width_of(table);
        const int64_t places = LISTS * rows_listed(table);
        trial->rows[i] = allocate(places, sizeof **trial->rows);
        for (int64_t place = 0; place < places; place++)
            trial->rows[i][place] = random() % (table->count / table->row_width);
    }
}

static void spread_over_groups(const struct trial *trial) {
    for (int32_t group = 0; group + 1 < GROUPS;)
        require(optim_add_group(trial->model.optimizer, &trial->model.config, &group));
    FOR_EACH_TENSOR (trial, i)
        require(optim_set_group(trial->model.optimizer, i, (int32_t)(i % GROUPS)));
}

static void save_file(struct trial *trial) {
    (void)snprintf(trial->path, sizeof trial->path, "/tmp/liboptim-bench-XXXXXX");
    const int file = mkstemp(trial->path);
    const optim_save_options to = {OPTIM_SAVE_OPTIONS_INIT, .path = trial->path, .weights = true};
    if (file < 0 || close(file) != 0)
        fail("cannot create %s", trial->path);
    require(optim_save(trial->model.optimizer, &to));
}

static struct trial trial_of(const struct feature *feature, const char *workload, int threads) {
    struct trial trial = {.model = model_create(workload, &formats[feature->format])};
    struct model *model = &trial.model;
    model->config.max_norm_ratio = feature->max_norm_ratio;
    model->config.ema_decay = feature->ema_decay;
    if (feature->is_lazy)
        start_tables(&trial);
    model_start(model, false, ON_THREADS(threads));
    require(optim_set_step_options(
        model->optimizer,
        &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = feature->max_grad_norm}));
    if (feature->scales_loss)
        require(optim_set_loss_scaling(model->optimizer,
                                       &(optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS));
    if (feature->has_groups)
        spread_over_groups(&trial);
    if (feature->has_file)
        save_file(&trial);
    trial.with_state = tensors_with_state(model);
    trial.scratch = allocate(model->workload.elements, sizeof(float));
    return trial;
}

static void trial_destroy(struct trial *trial) {
    FOR_EACH_TENSOR (trial, i)
        free(trial->rows ? trial->rows[i] : NULL);
    if (*trial->path)
        (void)remove(trial->path);
    free(trial->rows);
    free(trial->scratch);
    free(trial->with_state);
    model_destroy(&trial->model);
}

void section_features(const char *workload) {
    struct trial ordinary = trial_of(&features[0], workload, 1);
    for (const struct feature *feature = features + 1; feature < features + COUNT_OF(features);
         feature++) {
        struct trial trial = trial_of(feature, workload, 1);
        struct implementation timed[] = {{.step = feature->call, .argument = &trial},
                                         {.step = step, .argument = &ordinary},
                                         {.step = read_file, .argument = &trial}};
        time_rounds(timed, feature->has_file ? 3 : 2, options.rounds);
        const double cost = time_ratio(&timed[0], &timed[1]);
        REPORT_ROW(
            TEXT("workload", 10, workload), TEXT("feature", 23, feature->name),
            NUMBER("us", 1, 1e6 * median_seconds(&timed[0])), NUMBER("x_step", 2, cost),
            NUMBER("per_byte", 2, cost * features[0].bytes / feature->bytes),
            NUMBER("x_read", 2, feature->has_file ? time_ratio(&timed[0], &timed[2]) : NO_NUMBER));
        trial_destroy(&trial);
    }
    trial_destroy(&ordinary);
}

static void *keep_busy(void *stop) {
    while (!atomic_load((atomic_bool *)stop))
        ;
    return NULL;
}

/* Stalls are rare and long, so a median would hide them. */
static double ratio_of_totals_beside(int busy, struct implementation timed[2]) {
    pthread_t *threads = allocate(busy, sizeof *threads);
    atomic_bool stop = false;
    double totals[2] = {0};
    for (int i = 0; i < busy; i++)
        if (pthread_create(&threads[i], NULL, keep_busy, &stop) != 0)
            fail("cannot start a thread");
    time_rounds(timed, 2, options.rounds);
    stop = true;
    for (int i = 0; i < busy; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    for (int i = 0; i < 2 * options.rounds; i++)
        totals[i % 2] += timed[i % 2].seconds[i / 2];
    return totals[0] / totals[1];
}

/* A sample must span several time slices. */
enum { LONGER_SAMPLES = 8 };

void section_busy(const char *workload) {
    for (const struct feature *feature = features; feature < features + STEPS_BESIDE_BUSY_CORES;
         feature++) {
        struct trial all = trial_of(feature, workload, options.threads),
                     one = trial_of(feature, workload, 1);
        struct implementation timed[] = {{.step = feature->call, .argument = &all},
                                         {.step = feature->call, .argument = &one}};
        time_rounds(timed, 2, 1);
        timed[0].repeats = timed[1].repeats *= LONGER_SAMPLES;
        const double quiet = ratio_of_totals_beside(0, timed);
        const double one_busy = ratio_of_totals_beside(1, timed);
        const double crowded = ratio_of_totals_beside(2 * options.threads, timed);
        for (int turn = 0; turn < 2; turn++) /* the library takes half a second to notice */
            (void)ratio_of_totals_beside(0, timed);
        REPORT_ROW(TEXT("workload", 10, workload), TEXT("feature", 13, feature->name),
                   NUMBER("quiet", 2, quiet), NUMBER("one_busy", 2, one_busy),
                   NUMBER("crowded", 2, crowded),
                   NUMBER("quiet_again", 2, ratio_of_totals_beside(0, timed)));
        trial_destroy(&all);
        trial_destroy(&one);
    }
}
