/* A workload's tensors in one format, with an AdamW optimizer over them. */
#ifndef BENCH_MODEL_H
#define BENCH_MODEL_H

#include "driver.h"

#define WORKLOAD_NAMES "gpt2, llama-1b, resnet50, mlp or TENSORSxELEMENTS"

struct workload {
    const char *name;
    int tensors;
    int64_t elements;
};

/* Also sets the count of each of `tensors`, unless that is NULL. Exits on an unknown name. */
struct workload list_tensors(const char *name, optim_tensor *tensors);

struct format {
    const char *name;
    optim_dtype dtype; /* of the weights and the gradients */
    optim_master master;
    optim_format moments;
    double most_bytes; /* the target: bytes a parameter in all, on GPT-2 without AMSGrad */
};

enum { FORMATS = 5 };
extern const struct format formats[FORMATS];
#define F32_FORMAT (&formats[0])

struct model {
    struct workload workload;
    optim_tensor *tensors; /* as they are given to an optimizer, without state */
    optim_config config;
    optim_optimizer *optimizer;
    int threads;
    bool owns_buffers;
};

/* Its tensors have no weights and no gradients yet. */
struct model model_without_buffers(const char *workload, const struct format *format);

/* Allocates each tensor's weights and gradient separately, and fills them. */
struct model model_create(const char *workload, const struct format *format);

/* In f32, over two flat buffers that stay the caller's. They may be on a GPU. */
struct model model_over(const char *workload, float *weights, float *grads);

void model_destroy(struct model *model);
void model_add_to(const struct model *model, optim_optimizer *optimizer);

/* Gives the model a fresh optimizer, in place of any other, and takes the first step. */
void model_start(struct model *model, bool amsgrad, optim_context_options where);
#define ON_THREADS(count) ((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = (count)})

void step_optimizer(void *optimizer); /* optim_step, in the form that an implementation has */
optim_memory memory_of(const optim_optimizer *optimizer);

/* Standard deviations that are typical of training. */
#define WEIGHT_SCALE 0.02F
#define GRADIENT_SCALE 1e-3F

/* Bell-shaped values of mean 0 and deviation `scale`, never 0 unless the scale makes them so. */
float *fill_values(float *values, int64_t count, float scale, uint32_t seed);

#endif
