/* `make bench-mpi`: the sharded step, against all-reduce and a full step on every rank. */
#include <optim_mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MIB = 1 << 20, SAMPLES = 4096 };
enum { OVERLAPPED, BY_BUCKET, BY_TENSOR, FIRST_ALL_REDUCE, STRATEGIES = FIRST_ALL_REDUCE + 3 };

static int rank, ranks;

struct strategy {
    const char *name;
    int64_t piece_bytes; /* of each all-reduce; 0 for a sharded step */
    const struct model *model;
    optim_optimizer *optimizer;
};

static void refill_gradients(void *strategy) {
    const struct model *model = ((const struct strategy *)strategy)->model;
    fill_values(model->tensors->grad, model->workload.elements, GRADIENT_SCALE, 2 + (uint32_t)rank);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void step_strategy(void *argument) {
    const struct strategy *strategy = argument;
    float *grads = strategy->model->tensors->grad;
    const int64_t elements = strategy->model->workload.elements;
    const int64_t piece = strategy->piece_bytes / (int64_t)sizeof(float);
    for (int64_t first = 0; piece > 0 && first < elements; first += piece)
        MPI_Allreduce(MPI_IN_PLACE, grads + first, (int)smaller(piece, elements - first), MPI_FLOAT,
                      MPI_SUM, MPI_COMM_WORLD);
    step_optimizer(strategy->optimizer);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* After all-reduce it is a plain optimizer, which averages the summed gradient at no cost. */
static optim_optimizer *make_optimizer(const struct model *model, int strategy) {
    static double averaging;
    averaging = 1.0 / ranks;
    const bool is_sharded = strategy < FIRST_ALL_REDUCE;
    const optim_step_options step = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = options.clip,
                                     .grad_multiplier = is_sharded ? NULL : &averaging};
    optim_shard_options sharding = {OPTIM_SHARD_OPTIONS_INIT, .bucket_bytes = options.bucket_bytes};
    sharding.buckets_in_flight = strategy == OVERLAPPED ? options.in_flight : 1;
    for (int i = 0; strategy == BY_TENSOR && i < model->workload.tensors; i++)
        if (4 * model->tensors[i].count > sharding.bucket_bytes)
            sharding.bucket_bytes = 4 * model->tensors[i].count;

    optim_optimizer *made = NULL;
    require(is_sharded ? optim_mpi_create(MPI_COMM_WORLD, &sharding, NULL, &model->config, &made)
                       : optim_create(NULL, &model->config, &made));
    require(optim_set_step_options(made, &step));
    model_add_to(model, made);
    return made;
}

/* A first step moves a weight by about 1e-3. The tolerance is for the order of all-reduce's sum. */
static void require_agreement(struct strategy *strategies) {
    float wanted[SAMPLES], *weights = strategies->model->tensors->data;
    const int64_t elements = strategies->model->workload.elements;
    for (int i = 0; i <= FIRST_ALL_REDUCE; i++) {
        double distance = 0;
        fill_values(weights, elements, WEIGHT_SCALE, 1);
        refill_gradients(&strategies[i]);
        step_strategy(&strategies[i]);
        for (int sample = 0; sample < SAMPLES; sample++) {
            const float found = weights[elements * sample / SAMPLES];
            wanted[sample] = i == 0 ? found : wanted[sample];
            distance += fabs((double)(found - wanted[sample])) / SAMPLES;
        }
        if (!(distance < 1e-7))
            fail("'%s' is %g a weight away from '%s'", strategies[i].name, distance,
                 strategies->name);
    }
}

/* The most that any rank has allocated, with scratch or without. */
static double bytes_held(const struct strategy *strategy, bool with_scratch) {
    const optim_memory memory = memory_of(strategy->optimizer);
    int64_t bytes = memory.total - (with_scratch ? 0 : memory.overhead);
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    return (double)bytes;
}

static void report_steps(const struct strategy *strategies, const struct implementation *timed) {
    const struct implementation *all_reduce = &timed[FIRST_ALL_REDUCE];
    for (int i = FIRST_ALL_REDUCE; i < STRATEGIES; i++)
        if (median_seconds(&timed[i]) < median_seconds(all_reduce))
            all_reduce = &timed[i];
    const double share = bytes_held(&strategies[FIRST_ALL_REDUCE], false) / ranks;
    for (int i = 0; i < STRATEGIES; i++)
        REPORT_ROW(TEXT("workload", 9, strategies->model->workload.name),
                   TEXT("contender", 27, timed[i].name),
                   NUMBER("ms", 2, 1e3 * median_seconds(&timed[i])),
                   NUMBER("spread_pct", 1, spread_percent(&timed[i])),
                   NUMBER("over_all_reduce", 2, time_ratio(all_reduce, &timed[i])),
                   NUMBER("over_in_turn", 2, time_ratio(&timed[BY_BUCKET], &timed[i])),
                   NUMBER("state_x", 4, bytes_held(&strategies[i], false) / share),
                   NUMBER("total_x", 4, bytes_held(&strategies[i], true) / share));
}

static void section_steps(const char *workload) {
    /* One flat buffer of each kind, which lets all-reduce take pieces of any size. */
    const int64_t elements = list_tensors(workload, NULL).elements;
    float *weights = allocate(elements, sizeof(float)), *grads = allocate(elements, sizeof(float));
    struct model model = model_over(workload, weights, grads);
    model.config.amsgrad = options.amsgrad;
    model.optimizer = make_optimizer(&model, FIRST_ALL_REDUCE);
    struct strategy strategies[STRATEGIES] = {
        {"sharded, overlapped", 0, &model, make_optimizer(&model, OVERLAPPED)},
        {"sharded, in turn by bucket", 0, &model, make_optimizer(&model, BY_BUCKET)},
        {"sharded, in turn by tensor", 0, &model, make_optimizer(&model, BY_TENSOR)},
        {"all-reduce 256 KiB, step", MIB / 4, &model, model.optimizer},
        {"all-reduce 1 MiB, step", MIB, &model, model.optimizer},
        {"all-reduce 25 MiB, step", 25 * (int64_t)MIB, &model, model.optimizer}};
    require_agreement(strategies);

    struct implementation timed[STRATEGIES];
    for (int i = 0; i < STRATEGIES; i++)
        timed[i] = (struct implementation){strategies[i].name, step_strategy, &strategies[i],
                                           refill_gradients, .repeats = 1};
    time_rounds(timed, STRATEGIES, options.warm_up);
    time_rounds(timed, STRATEGIES, options.rounds);
    report_steps(strategies, timed);
    for (int i = 0; i < FIRST_ALL_REDUCE; i++)
        require(optim_destroy(strategies[i].optimizer));
    model_destroy(&model);
    free(weights);
    free(grads);
}

static void report_facts(void) {
    report_fact(NUMBER("ranks", 0, ranks));
    report_fact(NUMBER("repeats", 0, options.rounds));
}

/* At exit, since --help does not return. */
static void finalize(void) {
    MPI_Finalize();
}

int main(int argc, char **argv) {
    const struct section sections[] = {
        {"steps", "One AdamW step in f32, with its communication", "gpt2", section_steps}, {0}};
    const struct program program = {
        "Run it with mpirun. The two speed-ups are over the fastest all-reduce, and over one\n"
        "bucket at a time. state_x and total_x are the fullest rank's state and all its memory,\n"
        "over 1/N of the whole state.",
        "--warm-up,--repeats,--bucket-bytes,--in-flight,--amsgrad,--clip", report_facts, sections};
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (atexit(finalize) != 0 || (rank != 0 && !freopen("/dev/null", "w", stdout)))
        fail("cannot set up rank %d", rank);
    read_options(&program, argc, argv);
    run_sections(&program);
    return 0;
}
