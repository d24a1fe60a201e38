/* Saving. The checksums precede the data, so the state is read twice and the file never is. */
#ifndef CHECKPOINT_SAVE_H
#define CHECKPOINT_SAVE_H

#include "core/plan.h"

/* `own` is how the call has gone on this rank so far, which all ranks must learn. */
optim_status save_checkpoint(struct plan *plan, const optim_save_options *options,
                             optim_status own);

#endif
