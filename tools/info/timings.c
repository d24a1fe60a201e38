#include "checks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arena.h"
#include "base/os/clock.h"
#include "fused/layout.h"
#include "gpu_memory.h"

enum { ROUNDS = 7, PATTERN_BYTES = 1 << 16 };

/* The first is the copy, and the rest share its two buffers as their weights and gradients. */
static const struct workload {
    const char *name;
    double bytes_moved; /* for an element */
    optim_dtype dtype;
    optim_format moments; /* none for the norm alone */
    bool amsgrad;
} workloads[] = {{"a copy", 8, OPTIM_F32, OPTIM_FORMAT_DEFAULT, false},
                 {"f32", 28, OPTIM_F32, OPTIM_FORMAT_FULL, false},
                 {"bf16, bf16 moments", 14, OPTIM_BF16, OPTIM_FORMAT_BF16, false},
                 {"bf16, 8-bit moments", 10.25, OPTIM_BF16, OPTIM_FORMAT_8BIT, false},
                 {"the same, AMSGrad", 12.25, OPTIM_BF16, OPTIM_FORMAT_8BIT, true},
                 {"bf16, 4-bit moments", 8.25, OPTIM_BF16, OPTIM_FORMAT_4BIT, false},
                 {"the norm of bf16", 2, OPTIM_BF16, OPTIM_FORMAT_DEFAULT, false}};

enum { WORKLOADS = sizeof workloads / sizeof *workloads };

struct benchmark {
    optim_context_info info;
    int64_t count;
    char *weights, *grads;
    optim_measurement *measurement;
    optim_optimizer *optimizers[WORKLOADS];
    double seconds[WORKLOADS][ROUNDS];
};

static bool is_on_gpu(const struct benchmark *bench) {
    return bench->info.device != OPTIM_HOST;
}

/* On the CPU, by as many threads as a step has. */
static const char *copy(const struct benchmark *bench, char *to, const char *from, int64_t bytes) {
    const int threads = bench->info.threads;
    if (is_on_gpu(bench))
        return gpu_copy(to, from, (size_t)bytes);
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads)
#endif
    for (int thread = 0; thread < threads; thread++) {
        const int64_t first = bytes * thread / threads, end = bytes * (thread + 1) / threads;
        memcpy(to + first, from + first, (size_t)(end - first));
    }
    return NULL;
}

/* Zeros could run faster than real data. Pairs of ordinary bf16 values are ordinary f32 values too.
 */
static const char *fill(const struct benchmark *bench) {
    const int64_t bytes = bench->count * (int64_t)sizeof(float);
    struct arena pattern = {0};
    const char *fault = open_arena(&pattern, OPTIM_HOST, 2 * (size_t)PATTERN_BYTES);
    if (!fault)
        fault =
            copy(bench, bench->grads,
                 add_buffer(&pattern, "", PATTERN_BYTES, OPTIM_BF16, ORDINARY, 0), PATTERN_BYTES);
    close_arena(&pattern);
    for (int64_t done = PATTERN_BYTES; done < bytes && !fault; done *= 2)
        fault = copy(bench, bench->grads + done, bench->grads, lesser(done, bytes - done));
    return fault;
}

static const char *prepare(struct benchmark *bench, optim_context *context) {
    const size_t bytes = (size_t)bench->count * sizeof(float),
                 all = 2 * bytes + sizeof(optim_measurement);
    const char *fault = NULL;
    if (is_on_gpu(bench))
        fault = gpu_allocate(bench->info.device, all, (void **)&bench->weights);
    else if (!(bench->weights = calloc(all, 1)))
        fault = "out of memory";
    if (fault)
        return fault;
    bench->grads = bench->weights + bytes;
    bench->measurement = (optim_measurement *)(bench->grads + bytes);
    for (int index = 1; index < WORKLOADS; index++) {
        const struct workload *own = &workloads[index];
        optim_config config = OPTIM_ADAMW_DEFAULTS;
        config.amsgrad = own->amsgrad;
        const optim_format moments = own->moments ? own->moments : OPTIM_FORMAT_4BIT;
        const optim_tensor tensor = {
            OPTIM_TENSOR_INIT,
            .data = bench->weights,
            .grad = bench->grads,
            .count = bench->count,
            .dtype = own->dtype,
            .master_format = own->dtype == OPTIM_BF16 ? OPTIM_MASTER_STOCHASTIC : OPTIM_MASTER_NONE,
            .moment1_format = moments,
            .moment2_format = moments};
        if (optim_create(context, &config, &bench->optimizers[index]) != OPTIM_OK ||
            optim_add(bench->optimizers[index], &tensor, NULL) != OPTIM_OK)
            return optim_last_error();
    }
    return fill(bench);
}

static const char *run_once(const struct benchmark *bench, int index) {
    optim_optimizer *optimizer = bench->optimizers[index];
    if (index == 0)
        return copy(bench, bench->weights, bench->grads, bench->count * (int64_t)sizeof(float));
    const optim_status status =
        workloads[index].moments
            ? optim_step(optimizer)
            : optim_measure(optimizer, NULL, OPTIM_ALL_TENSORS, false, bench->measurement);
    return status == OPTIM_OK ? NULL : optim_last_error();
}

/* A GPU's work is queued, so a sample has many runs, and ends with a copy that waits for them. Each
 * starts from fresh weights, since a step in f32 leaves any bits in what bf16 takes for a weight.
 */
static const char *take_sample(const struct benchmark *bench, int index, int runs,
                               double *seconds) {
    char last = 0;
    const char *fault = run_once(bench, 0);
    fault = fault ? fault : copy(bench, &last, bench->weights, 1);
    const double start = steady_seconds();
    for (int run = 0; run < runs && !fault; run++)
        fault = run_once(bench, index);
    fault = fault ? fault : copy(bench, &last, bench->weights, 1);
    *seconds = (steady_seconds() - start) / runs;
    return fault;
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_table(struct benchmark *bench, const char *name) {
    double rate_of_copy = 0;
    printf("%-5s timings      %.1f million elements; medians of %d rounds, taking turns\n"
           "  %-20s %10s %19s %8s %10s\n",
           name, (double)bench->count / 1e6, ROUNDS, "", "ms", "least to most", "GB/s",
           "of a copy");
    for (int index = 0; index < WORKLOADS; index++) {
        double *seconds = bench->seconds[index];
        qsort(seconds, ROUNDS, sizeof *seconds, by_size);
        const double median = seconds[ROUNDS / 2];
        const double rate = workloads[index].bytes_moved * (double)bench->count / median;
        rate_of_copy = index == 0 ? rate : rate_of_copy;
        printf("  %-20s %10.3f %9.3f %9.3f %8.1f %10.2f\n", workloads[index].name, 1e3 * median,
               1e3 * seconds[0], 1e3 * seconds[ROUNDS - 1], rate / 1e9, rate / rate_of_copy);
    }
}

const char *print_timings(optim_context *context, const char *name, bool is_quick) {
    struct benchmark bench = {.info = {OPTIM_CONTEXT_INFO_INIT}};
    optim_context_get_info(context, &bench.info);
    /* Far more than a cache holds, in 3.7 GB of a GPU's memory or 1.9 GB of the host's. */
    bench.count = is_quick ? 1 << 15 : is_on_gpu(&bench) ? 1 << 27 : 1 << 26;
    const int runs = is_on_gpu(&bench) && !is_quick ? 10 : 1;
    const char *fault = prepare(&bench, context);
    /* Round -1 warms up, and round 0 overwrites its times. */
    for (int round = -1; round < ROUNDS; round++)
        for (int index = 0; index < WORKLOADS && !fault; index++)
            fault = take_sample(&bench, index, runs, &bench.seconds[index][round < 0 ? 0 : round]);
    if (!fault)
        print_table(&bench, name);
    for (int index = 0; index < WORKLOADS; index++)
        optim_destroy(bench.optimizers[index]);
    if (is_on_gpu(&bench))
        gpu_release(bench.weights);
    else
        free(bench.weights);
    return fault;
}
