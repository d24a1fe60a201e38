/* What bench-mpi and bench-nccl share: a sharded step, against all-reduce and a full step. */
#ifndef BENCH_SHARDED_H
#define BENCH_SHARDED_H

#include "model.h"

#define SHARDED_OPTIONS "--warm-up,--rounds,--bucket-bytes,--in-flight,--amsgrad,--clip"

enum { MIB = 1 << 20, MOST_STRATEGIES = 6 };

/* -- Each program defines these, for its device and its library. */

void *allocate_on_device(size_t bytes);
void release_on_device(void *memory);
void copy_and_wait(void *to, const void *from, size_t bytes);
void all_reduce(float *values, int64_t count);
void wait_for_step(void);
optim_status create_sharded(const optim_shard_options *sharding, const optim_config *config,
                            optim_optimizer **optimizer);

/* -- sharded.c */

struct strategy {
    const char *name;
    int64_t piece_bytes; /* of each all-reduce; 0 for a sharded step, which the flags describe */
    bool in_turn, by_tensor, native;

    const struct comparison *comparison;
    optim_optimizer *optimizer;
    double ms, spread, over_all_reduce, over_in_turn;
};

/* The first strategy is the overlapped step, and the second takes one bucket at a time. The last
 * ones all-reduce, and share the model's optimizer. */
struct comparison {
    int rank, ranks;
    optim_context *context;
    struct strategy strategies[MOST_STRATEGIES];

    int count;
    struct model model;
    float *fresh_grads;
    double *averaging;
};

/* Exits unless the strategies give the same weights. */
void start_comparison(struct comparison *comparison, const char *workload);
void end_comparison(struct comparison *comparison);

void queue_step(const struct strategy *strategy);
void take_step(void *strategy);

/* Fills in each strategy's figures. `step` is given the strategy. */
void time_strategies(struct comparison *comparison, void (*step)(void *strategy));

#define TIMING_CELLS(strategy)                                                                     \
    TEXT("implementation", 27, (strategy)->name), NUMBER("ms", 3, (strategy)->ms),                 \
        NUMBER("spread_pct", 1, (strategy)->spread),                                               \
        NUMBER("over_all_reduce", 2, (strategy)->over_all_reduce),                                 \
        NUMBER("over_in_turn", 2, (strategy)->over_in_turn)

#endif
