/* Small runs to save and load. */
#ifndef SUPPORT_CHECKPOINTS_H
#define SUPPORT_CHECKPOINTS_H

#include "support/routes.h"
#include "support/tape.h"

/* One way to store a tensor. tests/data/checkpoints has a file of each. */
struct storage {
    const char *name;
    double weight_error, moment_error; /* relative, after one step */
    struct spec spec;
    bool amsgrad, offload, has_no_shape;
    bool is_of_version_2; /* and release 0.1.0 has no such storage */
};

enum { STORAGES = 11, ROW_WIDTH = 16 };
extern const struct storage storages[STORAGES];

/* An optimizer with base_config() and one tensor, "w". release_buffers() destroys it. */
struct run {
    optim_optimizer *optimizer;
    optim_tensor tensor;
};

/* `count` is a multiple of ROW_WIDTH if the storage is sparse. A NULL context makes one. */
struct run begin_run(optim_context *context, const struct storage *storage, int64_t count);

/* Steps [first, end), in which element i has the gradient run_gradient(step, i). */
void advance(struct run *run, int first, int end);
double run_gradient(int step, int64_t i);

/* With the weights. */
optim_status save_run(const struct run *run, const char *path);
optim_status load_run(const struct run *run, const char *path);

/* The tensor's spec with a name, for the optimizer to allocate the state. */
optim_tensor named(const char *name, struct spec spec);

/* A hash of all that a load can change, taken without saving. Ids must count up from 0. */
uint64_t fingerprint(optim_optimizer *optimizer);

#endif
