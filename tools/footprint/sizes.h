/* The bytes that a model takes in one format. */
#ifndef FOOTPRINT_SIZES_H
#define FOOTPRINT_SIZES_H

#include "model.h"

struct format {
    optim_dtype dtype; /* of trained weights and gradients; with 0, each keeps its own */
    optim_master master;
    optim_format moment1, moment2, grad_sum;
};

/* What holds for every format. */
struct setting {
    int32_t ranks;
    double beta1;
    optim_dtype frozen_dtype; /* with 0, each keeps its own */
    bool offload, ema, in_backward;
};

enum size {
    WEIGHT_BYTES,
    GRADIENT_BYTES,
    MASTER_BYTES,
    MOMENT1_BYTES,
    MOMENT2_BYTES,
    MAXIMUM_BYTES,
    EMA_BYTES,
    GRAD_SUM_BYTES,
    STATE_BYTES, /* the six above */
    TOTAL_BYTES,
    DEVICE_BYTES,
    PINNED_BYTES,
    SIZES
};

/* Under sharding, these are rank 0's. */
struct sizes {
    int64_t of[SIZES];
};

optim_config config_for(struct format format, struct setting setting, bool amsgrad);

/* The description of a trained tensor, without its buffers. */
optim_tensor tensor_for(const struct parameter *parameter, struct format format);

struct sizes predict(const struct model *model, struct format format, struct setting setting,
                     bool amsgrad);

/* -- measure.c takes real steps, to see what an optimizer adds to a process. */

/* All are beyond the weights and gradients. */
struct measured {
    int64_t reported; /* by optim_get_memory, in all */
    int64_t reported_maximum;
    int64_t resident; /* as the operating system saw it */
    int64_t on_gpu;   /* as the driver saw it, which counts other processes too */
};

/* The first GPU, or else the host. */
int usual_device(void);

/* `device` is OPTIM_HOST or a GPU's ordinal. */
struct measured measure(const struct model *model, struct format format, struct setting setting,
                        bool amsgrad, int device);

#endif
