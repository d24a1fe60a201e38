/* Saving. The checksums precede the data, so the state is read twice and the file never is. */
#ifndef CHECKPOINT_SAVE_H
#define CHECKPOINT_SAVE_H

#include "core/optimizer.h"

/* `own` is how the call has gone on this rank so far, which all ranks must learn. */
optim_status save_checkpoint(optim_optimizer *opt, const optim_save_options *options,
                             optim_status own);

#endif
