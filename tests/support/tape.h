/* Checkpoints in memory. */
#ifndef SUPPORT_TAPE_H
#define SUPPORT_TAPE_H

#include "support/tensors.h"

/* Its bytes last until release_buffers(). */
struct tape {
    char *bytes;
    size_t length, capacity;
    int calls;        /* of the latest save or load */
    int failing_call; /* counted from 1; 0 for none */
};

optim_status save_tape(optim_optimizer *optimizer, struct tape *tape, optim_save_options options);
optim_status load_tape(optim_optimizer *optimizer, struct tape *tape, optim_load_options options);

#define SAVING(...) ((optim_save_options){OPTIM_SAVE_OPTIONS_INIT, __VA_ARGS__})
#define LOADING(...) ((optim_load_options){OPTIM_LOAD_OPTIONS_INIT, __VA_ARGS__})
#define SAVE(optimizer, tape, ...) save_tape(optimizer, tape, SAVING(__VA_ARGS__))
#define LOAD(optimizer, tape, ...) load_tape(optimizer, tape, LOADING(__VA_ARGS__))

#endif
