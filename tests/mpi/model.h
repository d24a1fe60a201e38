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
};

/* Ranks other than 0 start from other weights. With MPI_COMM_NULL, it is a plain optimizer that
 * takes its gradients in the precision of the arithmetic. */
struct model *make_model(MPI_Comm communicator, struct recipe recipe);
void free_model(struct model *model);

/* The parts of make_model, for tests that make it fail. */
struct model *make_buffers(int rank, struct recipe recipe);
optim_status add_tensors(struct model *model);

/* Sets this rank's gradients, or for a plain optimizer the average of `ranks` ranks' gradients. In
 * some steps a tensor has none, and a sparse one has no rows on a rank or a dense gradient. */
void set_gradients(struct model *model, int step, int ranks);

/* Both with their own gradients. */
void step_both(struct model *sharded, struct model *plain, int step, int ranks);

/* Weights, step counts, and the state that `sharded` keeps. A tolerance of 0 compares bits. */
void expect_same(const struct model *sharded, const struct model *plain, double tolerance);

/* With rank 0's, bit for bit. */
void expect_same_weights_on_all_ranks(const struct model *model, MPI_Comm communicator);

#endif
