/* What a load changes in an optimizer, beside the contents of its buffers. It has all been checked.
 */
#ifndef CORE_RESUME_H
#define CORE_RESUME_H

#include "core/optimizer.h"

/* Give each tensor that has not been removed its settings, and then all groups their configs. */
void resume_tensor(optim_optimizer *opt, int32_t slot, const struct tensor_settings *settings);
optim_status resume_groups(optim_optimizer *opt, const optim_config *configs);

/* What a load that has broken off was writing, in the loader's terms. 0 for none. */
void set_broken_load(optim_optimizer *opt, uint64_t reach);
uint64_t broken_load_of(const optim_optimizer *opt);

#endif
