#include "sharded.h"

#include <stdlib.h>

enum { SAMPLES = 1024 };

static void fill_on_device(float *to, int64_t count, float scale, uint32_t seed) {
    float *values = fill_values(allocate(count, sizeof(float)), count, scale, seed);
    copy_and_wait(to, values, (size_t)count * sizeof(float));
    free(values);
}

/* All-reduce overwrites them. The ranks then start together, having summed a spare zero. */
static void refill_gradients(void *strategy) {
    const struct comparison *comparison = ((const struct strategy *)strategy)->comparison;
    const int64_t elements = comparison->model.workload.elements;
    copy_and_wait(comparison->model.tensors->grad, comparison->fresh_grads,
                  (size_t)elements * sizeof(float));
    all_reduce(comparison->fresh_grads + elements, 1);
    wait_for_step();
}

void queue_step(const struct strategy *strategy) {
    const struct model *model = &strategy->comparison->model;
    const int64_t elements = model->workload.elements;
    const int64_t piece = strategy->piece_bytes / (int64_t)sizeof(float);
    for (int64_t first = 0; piece > 0 && first < elements; first += piece)
        all_reduce((float *)model->tensors->grad + first, smaller(piece, elements - first));
    step_optimizer(strategy->optimizer);
}

void take_step(void *strategy) {
    queue_step(strategy);
    wait_for_step();
}

/* After all-reduce it is a plain optimizer, which averages the summed gradient at no cost. */
static optim_optimizer *make_optimizer(const struct strategy *strategy) {
    const struct comparison *comparison = strategy->comparison;
    const struct model *model = &comparison->model;
    const bool is_sharded = strategy->piece_bytes == 0;
    const optim_step_options step = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = options.clip,
                                     .grad_multiplier = is_sharded ? NULL : comparison->averaging};
    optim_shard_options sharding = {OPTIM_SHARD_OPTIONS_INIT, .bucket_bytes = options.bucket_bytes,
                                    .buckets_in_flight = strategy->in_turn ? 1 : options.in_flight,
                                    .native_collectives = strategy->native};
    for (int i = 0; strategy->by_tensor && i < model->workload.tensors; i++)
        if (4 * model->tensors[i].count > sharding.bucket_bytes)
            sharding.bucket_bytes = 4 * model->tensors[i].count;

    optim_optimizer *made = NULL;
    require(is_sharded ? create_sharded(&sharding, &model->config, &made)
                       : optim_create(comparison->context, &model->config, &made));
    require(optim_set_step_options(made, &step));
    model_add_to(model, made);
    return made;
}

/* A first step moves a weight by about 1e-3. The tolerance is for the order of the sums. */
static void require_agreement(struct strategy *strategy, float *wanted) {
    const struct comparison *comparison = strategy->comparison;
    const int64_t elements = comparison->model.workload.elements;
    float *weights = comparison->model.tensors->data;
    double distance = 0;
    fill_on_device(weights, elements, WEIGHT_SCALE, 1);
    refill_gradients(strategy);
    take_step(strategy);
    for (int sample = 0; sample < SAMPLES; sample++) {
        float found = 0;
        copy_and_wait(&found, &weights[elements * sample / SAMPLES], sizeof found);
        wanted[sample] = strategy == comparison->strategies ? found : wanted[sample];
        distance += fabs((double)(found - wanted[sample])) / SAMPLES;
    }
    if (!(distance < 1e-7))
        fail("'%s' is %g a weight away from '%s'", strategy->name, distance,
             comparison->strategies->name);
}

void start_comparison(struct comparison *comparison, const char *workload) {
    /* One flat buffer of each kind, which lets all-reduce take pieces of any size. */
    const int64_t elements = list_tensors(workload, NULL).elements;
    const size_t bytes = (size_t)elements * sizeof(float);
    struct model *model = &comparison->model;
    *model = model_over(workload, allocate_on_device(bytes), allocate_on_device(bytes));
    model->config.amsgrad = options.amsgrad;
    float *fresh = comparison->fresh_grads = allocate_on_device(bytes + sizeof(float));
    fill_on_device(fresh, elements, GRADIENT_SCALE, 2 + (uint32_t)comparison->rank);
    copy_and_wait(fresh + elements, &(float){0}, sizeof(float));
    comparison->averaging = allocate_on_device(sizeof(double));
    copy_and_wait(comparison->averaging, &(double){1.0 / comparison->ranks}, sizeof(double));

    float wanted[SAMPLES] = {0};
    for (int i = 0; i < MOST_STRATEGIES && comparison->strategies[i].name; i++) {
        struct strategy *strategy = &comparison->strategies[comparison->count++];
        strategy->comparison = comparison;
        strategy->optimizer = model->optimizer;
        if (strategy->optimizer)
            continue;
        strategy->optimizer = make_optimizer(strategy);
        require_agreement(strategy, wanted);
        if (strategy->piece_bytes)
            model->optimizer = strategy->optimizer;
    }
}

void end_comparison(struct comparison *comparison) {
    void *buffers[] = {comparison->model.tensors->data, comparison->model.tensors->grad,
                       comparison->fresh_grads, comparison->averaging};
    for (const struct strategy *sharded = comparison->strategies; !sharded->piece_bytes; sharded++)
        require(optim_destroy(sharded->optimizer));
    model_destroy(&comparison->model);
    for (int i = 0; i < COUNT_OF(buffers); i++)
        release_on_device(buffers[i]);
}

/* A step that was skipped or aborted would look fast. */
static void require_whole_step(const struct strategy *strategy) {
    optim_report report = {OPTIM_REPORT_INIT};
    require(optim_get_report(strategy->optimizer, &report));
    if (report.skipped)
        fail("'%s' has skipped a step, for reasons %u", strategy->name, report.skip_reasons);
}

void time_strategies(struct comparison *comparison, void (*step)(void *strategy)) {
    struct strategy *strategies = comparison->strategies;
    const int count = comparison->count;
    struct implementation timed[MOST_STRATEGIES];
    for (int i = 0; i < count; i++)
        timed[i] = (struct implementation){strategies[i].name, step, &strategies[i],
                                           refill_gradients, .repeats = 1};
    time_rounds(timed, count, options.warm_up);
    time_rounds(timed, count, options.rounds);

    const struct implementation *baseline = &timed[count - 1], *in_turn = &timed[1];
    for (int i = 0; i < count; i++)
        if (strategies[i].piece_bytes && median_seconds(&timed[i]) < median_seconds(baseline))
            baseline = &timed[i];
    for (int i = 0; i < count; i++) {
        require_whole_step(&strategies[i]);
        strategies[i].ms = 1e3 * median_seconds(&timed[i]);
        strategies[i].spread = spread_percent(&timed[i]);
        strategies[i].over_all_reduce = time_ratio(baseline, &timed[i]);
        strategies[i].over_in_turn = time_ratio(in_turn, &timed[i]);
    }
}
