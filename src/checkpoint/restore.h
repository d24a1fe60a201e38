/* Writing what a checkpoint holds of one tensor, or of this rank's shard, into its buffers. */
#ifndef CHECKPOINT_RESTORE_H
#define CHECKPOINT_RESTORE_H

#include "checkpoint/match.h"

/* Only a read or the device can fail. */
optim_status restore_tensor(const struct loader *loader, int32_t slot, const struct match *match);

#endif
