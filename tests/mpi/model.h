/* A made-up model, whose gradients follow from the step, the rank and the tensor. So any process
 * can work out the average over any number of ranks by itself, and give it to a plain optimizer. */
#ifndef MPI_MODEL_H
#define MPI_MODEL_H

#include "mpi/world.h"

enum { MOST_TENSORS = 300, MOST_ROWS = 40 };

struct recipe {
    const optim_tensor *tensors; /* without buffers or names */
    int count;
    optim_config configs[2];
    optim_shard_options sharding;
    optim_context *context;
    bool is_steady;          /* every tensor has the same kind of gradient in every step */
    bool lists_most_rows;    /* a sparse gradient always has MOST_ROWS */
    bool has_exact_sums;     /* in any order and dtype */
    bool has_exact_f32_sums; /* in any order, though not in 16 bits */
};

/* A bit of everything: sizes from 0 up, all dtypes, formats and kinds of sparsity, two groups. */
struct recipe mixed_recipe(void);
struct recipe recipe_of(const optim_tensor *tensors, int count);

struct model {
    optim_optimizer *optimizer;
    struct recipe recipe;
    int rank; /* -1 if it is not sharded */
    optim_tensor tensors[MOST_TENSORS];
    void *grads[MOST_TENSORS];
    int64_t *indices[MOST_TENSORS];
    struct scalars {
        optim_measurement measurement;
        double multiplier;
        float loss_scale, lr;
        int32_t skip;
    } * scalars; /* for a test to use */
};

/* A sharded model's buffers are on the device under test, and a plain one's on the host. These take
 * either. Release a copy with free. */
void *copy_to_host(const void *memory, size_t bytes);
void set_element(optim_dtype dtype, void *memory, int64_t index, double value);

#define SET_SCALAR(model, field, value)                                                            \
    to_device(&(model)->scalars->field, &(struct scalars){.field = (value)}.field,                 \
              sizeof(model)->scalars->field)

/* Zeroed. */
void *allocate_for(const struct model *model, size_t bytes);
void release_for(const struct model *model, void *memory);

/* Ranks other than 0 start from other weights. With MPI_COMM_NULL, it is a plain optimizer on the
 * CPU that takes its gradients in the precision of the arithmetic. */
struct model *make_model(MPI_Comm communicator, struct recipe recipe);
void free_model(struct model *model);

/* The parts of make_model, for tests that make it fail. */
struct model *make_buffers(int rank, struct recipe recipe);
optim_status add_tensors(struct model *model);

/* Sets this rank's gradients, or for a plain optimizer the average of `ranks` ranks' gradients. In
 * some steps a tensor has none, and a sparse one has no rows on a rank or a dense gradient. */
void set_gradients(struct model *model, int step, int ranks);

optim_report report_of(const struct model *model);
optim_memory memory_of(const struct model *model);

/* Both with their own gradients. */
void step_both(struct model *sharded, struct model *plain, int step, int ranks);

/* Weights, step counts, and the state that `sharded` keeps. A tolerance of 0 compares bits. */
void expect_same(const struct model *sharded, const struct model *plain, double tolerance);

/* With rank 0's, bit for bit. */
void expect_same_weights_on_all_ranks(const struct model *model, MPI_Comm communicator);

/* A model that is sharded over the world, and its plain twin. */
struct twins {
    struct model *sharded, *plain;
    int ranks;
};

struct twins make_twins(struct recipe recipe);
void free_twins(struct twins twins);
void set_options(struct twins twins, optim_step_options options);
void set_both_gradients(struct twins twins, int step);

/* Compares them after each. */
void run_steps(struct twins twins, int first, int end, double tolerance);

#endif
