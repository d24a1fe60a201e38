/* Stepping one list through any of the library's calls, so that a case is written once. */
#ifndef SUPPORT_ROUTES_H
#define SUPPORT_ROUTES_H

#include "support/counting_allocator.h"
#include "support/tensors.h"

/* DENSE takes one tensor at a time, through optim_adam_dense or optim_adam_sparse. */
enum route { DENSE, MULTI, FUSED, PLAN, OBJECT, ROUTES };

/* The arrays stay the test's: a step takes the configs, gradient pointers and lr scales as they are
 * then. On the OBJECT route the optimizer owns the state, which starts as the tensors' and is
 * copied back to them after each step. release_buffers() destroys what a trial has made. */
struct trial {
    enum route route;
    optim_config *configs;
    int config_count;
    optim_tensor *tensors;
    int tensor_count;
    const optim_step_options *options; /* only on routes from FUSED on */
    optim_report report;               /* likewise */
    const optim_loss_scaling *scaling; /* only on routes from PLAN on */
    optim_context *context;            /* if NULL, the first step makes one on the device */
    optim_optimizer *optimizer;
};

struct trial begin_trial(enum route route, optim_config *configs, int config_count,
                         optim_tensor *tensors, int tensor_count);
optim_status try_step(struct trial *trial);
void take_steps(struct trial *trial, int count);

/* A whole trial of one step. */
void step_once(enum route route, optim_config config, optim_tensor *tensors, int tensor_count);

optim_context *make_context(optim_context_options options);

/* An optimizer on the device under test, with the default allocator or a counting one. */
optim_optimizer *make_optimizer(optim_config config);
optim_optimizer *make_counted_optimizer(struct allocations *allocations, optim_config config);

/* An optimizer with base_config() over the tensors' own state, prepared but not stepped. */
optim_optimizer *make_plan(const optim_tensor *tensors, int count);

/* A context, an optimizer and a plan on the device under test, for release_buffers() to destroy. */
optim_context *test_context(void);
optim_optimizer *test_optimizer(optim_config config);
optim_optimizer *test_plan(const optim_tensor *tensors, int count);

/* Likewise, so call release_buffers() while `allocations` lives. */
optim_context *counting_context(struct allocations *allocations);

/* Adds a tensor, with state of the optimizer's own. */
int64_t add_owned(optim_optimizer *optimizer, optim_tensor tensor);
optim_tensor described(const optim_optimizer *optimizer, int64_t id);
optim_report report_of(optim_optimizer *optimizer);
optim_memory memory_of(const optim_optimizer *optimizer);

/* All of an elementwise kind of state, until release_buffers(). NULL if the tensor has none. */
double *read_doubles(optim_optimizer *optimizer, int64_t id, optim_state state);

/* The one case of sgemm that a batch of 1 needs. */
void outer_product(unsigned order, unsigned transpose_a, unsigned transpose_b, int m, int n, int k,
                   float alpha, const float *a, int lda, const float *b, int ldb, float beta,
                   float *c, int ldc);

#define PASS_ON(call)                                                                              \
    do {                                                                                           \
        const optim_status status = (call);                                                        \
        if (status != OPTIM_OK)                                                                    \
            return status;                                                                         \
    } while (0)

#define OPTIONS(...) ((optim_step_options){OPTIM_STEP_OPTIONS_INIT, __VA_ARGS__})

const char *route_name(enum route route);

/* These declare `route` and `dtype` for the statement that follows. */
#define EACH_ROUTE_FROM(first)                                                                     \
    for (enum route route = (first); route < ROUTES && (set_scene("%s", route_name(route)), true); \
         route++)
#define EACH_ROUTE() EACH_ROUTE_FROM (DENSE)
#define EACH_DTYPE() for (optim_dtype dtype = OPTIM_F32; dtype <= OPTIM_BF16; dtype++)
#define EACH_PRECISION() for (optim_dtype dtype = OPTIM_F32; dtype <= OPTIM_F64; dtype++)

#endif
