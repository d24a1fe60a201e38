/* `make bench-mpi`: the sharded step, against all-reduce and a full step on every rank. */
#include <getopt.h>
#include <math.h>
#include <optim_mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "report.h"
#include "support.h"
#include "turns.h"
#include "workloads.h"

enum { DEFAULT_WARM_UP = 2, DEFAULT_REPEATS = 9, MIB = 1 << 20, SAMPLES = 4096 };

struct options {
    struct names workloads;
    int warm_up, repeats;
    optim_shard_options sharding;
    bool amsgrad, clip, json;
};

/* One flat buffer of each kind, which lets all-reduce take pieces of any size. */
struct replica {
    struct workload workload;
    float *weights, *grads;
    int rank, ranks;
    double averaging;
};

struct way {
    struct replica *replica;
    optim_optimizer *optimizer;
    int64_t piece_bytes; /* of each all-reduce; 0 for a sharded step */
};

enum { OVERLAPPED, BY_BUCKET, BY_TENSOR, FIRST_ALL_REDUCE, WAYS = FIRST_ALL_REDUCE + 3 };

static const char *const way_names[WAYS] = {
    "sharded, overlapped",      "sharded, in turn by bucket", "sharded, in turn by tensor",
    "all-reduce 256 KiB, step", "all-reduce 1 MiB, step",     "all-reduce 25 MiB, step"};

static void refill_gradients(void *argument) {
    const struct replica *replica = ((struct way *)argument)->replica;
    fill_values(replica->grads, replica->workload.elements, GRADIENT_SCALE,
                2 + (uint32_t)replica->rank);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void run_way(void *argument) {
    const struct way *way = argument;
    const int64_t elements = way->replica->workload.elements;
    const int64_t piece = way->piece_bytes / (int64_t)sizeof(float);
    for (int64_t first = 0; piece > 0 && first < elements; first += piece)
        MPI_Allreduce(MPI_IN_PLACE, way->replica->grads + first,
                      (int)smaller(piece, elements - first), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    require(optim_step(way->optimizer));
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Without `sharding` it is a plain optimizer, which averages a summed gradient at no cost. */
static optim_optimizer *make_optimizer(struct replica *replica, const struct options *options,
                                       const optim_shard_options *sharding) {
    const optim_step_options step = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = options->clip,
                                     .grad_multiplier = sharding ? NULL : &replica->averaging};
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    optim_optimizer *optimizer = NULL;
    config.amsgrad = options->amsgrad;
    require(sharding ? optim_mpi_create(MPI_COMM_WORLD, sharding, NULL, &config, &optimizer)
                     : optim_create(NULL, &config, &optimizer));
    require(optim_set_step_options(optimizer, &step));
    int64_t first = 0;
    for (int i = 0; i < replica->workload.tensors; first += replica->workload.sizes[i++]) {
        const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = replica->weights + first,
                                     .grad = replica->grads + first,
                                     .count = replica->workload.sizes[i]};
        require(optim_add(optimizer, &tensor, NULL));
    }
    return optimizer;
}

static void make_ways(struct replica *replica, const struct options *options, struct way *ways) {
    const int64_t pieces[] = {MIB / 4, MIB, 25 * (int64_t)MIB};
    optim_shard_options sharding[FIRST_ALL_REDUCE] = {options->sharding, options->sharding,
                                                      options->sharding};
    sharding[BY_BUCKET].buckets_in_flight = sharding[BY_TENSOR].buckets_in_flight = 1;
    for (int i = 0; i < replica->workload.tensors; i++)
        if (4 * replica->workload.sizes[i] > sharding[BY_TENSOR].bucket_bytes)
            sharding[BY_TENSOR].bucket_bytes = 4 * replica->workload.sizes[i];
    for (int i = 0; i < FIRST_ALL_REDUCE; i++)
        ways[i] = (struct way){replica, make_optimizer(replica, options, &sharding[i]), 0};
    optim_optimizer *plain = make_optimizer(replica, options, NULL);
    for (int i = FIRST_ALL_REDUCE; i < WAYS; i++)
        ways[i] = (struct way){replica, plain, pieces[i - FIRST_ALL_REDUCE]};
}

/* A first step moves a weight by about 1e-3. All-reduce sums in another order, hence a tolerance.
 */
static void require_agreement(struct way *ways) {
    const struct replica *replica = ways->replica;
    static float wanted[SAMPLES];
    for (int i = 0; i <= FIRST_ALL_REDUCE; i++) {
        double distance = 0;
        fill_values(replica->weights, replica->workload.elements, WEIGHT_SCALE, 1);
        refill_gradients(&ways[i]);
        run_way(&ways[i]);
        for (int sample = 0; sample < SAMPLES; sample++) {
            const float found = replica->weights[replica->workload.elements * sample / SAMPLES];
            wanted[sample] = i == 0 ? found : wanted[sample];
            distance += fabs((double)(found - wanted[sample])) / SAMPLES;
        }
        if (!(distance < 1e-7))
            die("'%s' is %g a weight away from '%s'", way_names[i], distance, way_names[0]);
    }
}

/* The most that any rank has allocated, with scratch or without. */
static double bytes_held(const struct way *way, bool with_scratch) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    require(optim_get_memory(way->optimizer, &memory));
    int64_t bytes = memory.total - (with_scratch ? 0 : memory.overhead);
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    return (double)bytes;
}

static void report_ways(const struct way *ways, const struct contender *contenders) {
    const struct replica *replica = ways->replica;
    const struct contender *rival = &contenders[FIRST_ALL_REDUCE];
    for (int i = FIRST_ALL_REDUCE; i < WAYS; i++)
        if (median_seconds(&contenders[i]) < median_seconds(rival))
            rival = &contenders[i];
    const double share = bytes_held(&ways[FIRST_ALL_REDUCE], false) / replica->ranks;
    for (int i = 0; i < WAYS; i++)
        report_row((union cell[]){{.text = replica->workload.name},
                                  {.text = way_names[i]},
                                  {.number = 1e3 * median_seconds(&contenders[i])},
                                  {.number = 100 * spread(&contenders[i])},
                                  {.number = time_ratio(rival, &contenders[i])},
                                  {.number = time_ratio(&contenders[BY_BUCKET], &contenders[i])},
                                  {.number = bytes_held(&ways[i], false) / share},
                                  {.number = bytes_held(&ways[i], true) / share}});
}

static void race(struct replica replica, const struct options *options) {
    struct way ways[WAYS];
    struct contender contenders[WAYS];
    replica.weights = allocate(replica.workload.elements, sizeof(float));
    replica.grads = allocate(replica.workload.elements, sizeof(float));
    make_ways(&replica, options, ways);
    require_agreement(ways);
    for (int i = 0; i < WAYS; i++)
        contenders[i] = (struct contender){.name = way_names[i],
                                           .run = run_way,
                                           .prepare = refill_gradients,
                                           .argument = &ways[i],
                                           .repeats = 1};
    take_turns(contenders, WAYS, (struct schedule){.rounds = options->warm_up});
    take_turns(contenders, WAYS, (struct schedule){.rounds = options->repeats});
    report_ways(ways, contenders);
    for (int i = 0; i <= FIRST_ALL_REDUCE; i++)
        require(optim_destroy(ways[i].optimizer));
    free(replica.weights);
    free(replica.grads);
    workload_destroy(&replica.workload);
}

static void print_usage(void) {
    printf(
        "usage: mpirun -n RANKS bench-mpi [options]\n"
        "  --workloads A,B    gpt2 (the default), resnet50, mlp, or TENSORSxELEMENTS\n"
        "  --warm-up N        untimed steps of each contender (default: %d)\n"
        "  --repeats N        timed steps of each, taking turns (default: %d)\n"
        "  --bucket-bytes N   and --in-flight N: the sharding options (default: the library's)\n"
        "  --amsgrad, --clip  on all contenders\n"
        "  --json             print JSON rather than a table\n\n"
        "The two speed-ups are over the fastest all-reduce, and over buckets in turn. state_x and\n"
        "total_x are the fullest rank's state and all its memory, over 1/N of the whole state.\n",
        DEFAULT_WARM_UP, DEFAULT_REPEATS);
}

static struct options parse_options(int argc, char **argv) {
    static const struct option known[] = {{"workloads", required_argument, NULL, 'w'},
                                          {"warm-up", required_argument, NULL, 'u'},
                                          {"repeats", required_argument, NULL, 'r'},
                                          {"bucket-bytes", required_argument, NULL, 'b'},
                                          {"in-flight", required_argument, NULL, 'f'},
                                          {"amsgrad", no_argument, NULL, 'a'},
                                          {"clip", no_argument, NULL, 'c'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct options options = {.workloads = {1, {"gpt2"}},
                              .warm_up = DEFAULT_WARM_UP,
                              .repeats = DEFAULT_REPEATS,
                              .sharding = {OPTIM_SHARD_OPTIONS_INIT}};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        switch (option) {
        case 'w':
            options.workloads = parse_names("--workloads", optarg);
            break;
        case 'u':
            options.warm_up = (int)parse_integer("--warm-up", optarg, 0, MAX_ROUNDS);
            break;
        case 'r':
            options.repeats = (int)parse_integer("--repeats", optarg, 1, MAX_ROUNDS);
            break;
        case 'b':
            options.sharding.bucket_bytes = parse_integer("--bucket-bytes", optarg, 1, INT32_MAX);
            break;
        case 'f':
            options.sharding.buckets_in_flight =
                (int32_t)parse_integer("--in-flight", optarg, 1, OPTIM_LANES);
            break;
        case 'a':
        case 'c':
        case 'j':
            options.amsgrad |= option == 'a';
            options.clip |= option == 'c';
            options.json |= option == 'j';
            break;
        case 'h':
            print_usage();
            exit(MPI_Finalize());
        default:
            die("see --help");
        }
    if (optind < argc)
        die("unexpected '%s'; see --help", argv[optind]);
    for (int i = 0; i < options.workloads.count; i++)
        require_workload(options.workloads.of[i]);
    return options;
}

int main(int argc, char **argv) {
    static const struct column columns[] = {{"workload", TEXT, 9, 0},
                                            {"contender", TEXT, 27, 0},
                                            {"ms", NUMBER, 8, 2},
                                            {"spread_pct", NUMBER, 10, 1},
                                            {"over_all_reduce", NUMBER, 15, 2},
                                            {"over_in_turn", NUMBER, 12, 2},
                                            {"state_x", NUMBER, 8, 4},
                                            {"total_x", NUMBER, 8, 4},
                                            {0}};
    struct replica replica = {0};
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &replica.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &replica.ranks);
    replica.averaging = 1.0 / replica.ranks;
    if (replica.rank != 0 && !freopen("/dev/null", "w", stdout))
        die("cannot silence rank %d", replica.rank);
    const struct options options = parse_options(argc, argv);

    report_begin(options.json);
    report_machine();
    report_integer("ranks", replica.ranks);
    report_integer("threads", default_context().threads);
    report_integer("repeats", options.repeats);
    report_table("steps", "One AdamW step in f32, with its communication", columns);
    for (int i = 0; i < options.workloads.count; i++) {
        replica.workload = workload_create(options.workloads.of[i]);
        race(replica, &options);
    }
    report_end();
    return MPI_Finalize();
}
