#include "run.h"

#include "check.h"

#include <cblas.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const choice masters[] = {{"f32", OPTIM_MASTER_F32},
                                 {"split16", OPTIM_MASTER_SPLIT16},
                                 {"split8", OPTIM_MASTER_SPLIT8},
                                 {"stochastic", OPTIM_MASTER_STOCHASTIC},
                                 {"f32_stochastic", OPTIM_MASTER_F32_STOCHASTIC},
                                 {"none", OPTIM_MASTER_NONE},
                                 {0}};

/* Not a format: m takes 4 bits, and v 8. */
enum { FOUR_AND_EIGHT_BITS = 48 };
static const choice moments[] = {{"f32", OPTIM_FORMAT_FULL},  {"bf16", OPTIM_FORMAT_BF16},
                                 {"8bit", OPTIM_FORMAT_8BIT}, {"4bit,8bit", FOUR_AND_EIGHT_BITS},
                                 {"4bit", OPTIM_FORMAT_4BIT}, {0}};

void run_start(run_options *run, int argc, char **argv, const char *summary,
               const option_entry *own) {
    const option_entry common[] = {
        {"--lr", "learning rate of the first step", .real = &run->lr, .max = 1e6},
        {"--seed", "for weights, batches and rounding", .integer = &run->seed, .max = INT_MAX},
        {"--threads", "most to use; 0 follows OpenMP", .integer = &run->threads, .max = 1024},
        {"--master", "train in bf16, with this master", .integer = &run->master,
         .choices = masters},
        {"--moments", "how m and v are stored", .integer = &run->moments, .choices = moments},
        {"--save", "write a checkpoint to this file with each line of progress",
         .text = &run->save},
        {"--resume", "carry on from a saved run; repeat its other options", .text = &run->resume},
        {0}};
    option_entry table[MOST_OPTIONS], *next = table;
    while (own->name)
        *next++ = *own++;
    memcpy(next, common, sizeof common);
    run->moments = OPTIM_FORMAT_FULL;
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that progress shows through a pipe too */
    parse_options(argc, argv, summary, table);
    check_save_path(run->save);
    if (run->threads)
        openblas_set_num_threads(run->threads);
}

optim_dtype run_dtype(const run_options *run) {
    return run->master == OPTIM_MASTER_DEFAULT ? OPTIM_F32 : OPTIM_BF16;
}

optim_config run_config(const run_options *run) {
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    config.master_format = (optim_master)run->master;
    const bool is_pair = run->moments == FOUR_AND_EIGHT_BITS;
    config.moment1_format = is_pair ? OPTIM_FORMAT_4BIT : (optim_format)run->moments;
    config.moment2_format = is_pair ? OPTIM_FORMAT_8BIT : (optim_format)run->moments;
    config.seed = (uint64_t)run->seed;
    return config;
}

static int64_t count_parameters(const optim_optimizer *optimizer) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    int64_t count = 0;
    for (int64_t id = 0; optim_get_tensor(optimizer, id, &tensor) == OPTIM_OK; id++)
        count += tensor.count;
    return count;
}

void print_setup(const optim_optimizer *optimizer) {
    optim_config config = {.size = sizeof config};
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_memory memory = {OPTIM_MEMORY_INIT};
    check(optim_get_config(optimizer, 0, &config));
    check(optim_context_get_info(optim_get_context(optimizer), &info));
    check(optim_get_memory(optimizer, &memory));
    printf("liboptim %s: AdamW%s, ISA %s, threads %d, state %.2f MB, %.2f bytes a parameter\n",
           optim_version(), config.amsgrad ? " with AMSGrad" : "", optim_isa_name(info.isa),
           info.threads, (double)memory.total / 1e6,
           (double)memory.total / (double)count_parameters(optimizer));
    printf("OpenBLAS: core %s, threads %d\n", openblas_get_corename(), openblas_get_num_threads());
}

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
