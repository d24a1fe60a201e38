/* Finding a tensor in a checkpoint, and checking that it fits. Nothing here changes it. */
#ifndef CHECKPOINT_MATCH_H
#define CHECKPOINT_MATCH_H

#include "checkpoint/parts.h"
#include "checkpoint/settings.h"
#include "checkpoint/source.h"

struct match {
    const struct entry *entries[ALL_BUFFER_KINDS]; /* those to be used; NULL for the others */
    struct tensor_settings settings;               /* what the tensor will have */
    int64_t count; /* of elements in the file; fewer than the tensor's if that has grown */
    uint8_t formats[ALL_BUFFER_KINDS]; /* of the entries that hold a kind of state; otherwise 0 */
    int64_t step;
    double factors[FACTORS]; /* of the file's moments; 0 for one that has none */
    bool got_state;          /* from this load */
    bool is_left_out;
};

/* That of the file's moments. */
static inline struct layout saved_layout(const struct match *match) {
    return (struct layout){.weights = OPTIM_F32,
                           .master = OPTIM_MASTER_NONE,
                           .moment1 = match->formats[MOMENT1],
                           .moment2 = match->formats[MOMENT2],
                           .amsgrad = match->formats[MOMENT2_MAX] == match->formats[MOMENT2]};
}

struct loader {
    optim_optimizer *opt;
    const optim_load_options *options;
    struct source source;
    optim_io rank0_io;          /* through which ranks other than 0 read */
    struct allocation chunk;    /* IO_BYTES */
    struct allocation configs;  /* what each group will have */
    struct allocation matches;  /* by slot */
    optim_loss_scaling scaling; /* all zero if it stays as it is */
    struct optimizer_settings settings;
    struct text left_out; /* names and reasons in turn, each with its NUL */
};

/* `loader->configs` must be ready. After a failure the tensor has claimed no entry. */
optim_status match_tensor(const struct loader *loader, int32_t slot, struct match *match);

static inline bool restores_hyperparameters(const struct loader *loader) {
    return loader->source.is_ours && !loader->options->keep_hyperparameters &&
           !loader->options->weights_only;
}

static inline bool loads_weights(const struct loader *loader) {
    return loader->options->weights || loader->options->weights_only;
}

#define KEEP_HINT "; keep_hyperparameters loads the state alone"

#endif
