/* Held gradients: adding to the tensors' sums, and counting their passes. */
#ifndef CORE_STEP_HELD_H
#define CORE_STEP_HELD_H

#include "core/optimizer.h"
#include "core/state/transfer.h"

/* The bodies of optim_accumulate, optim_get_pass_count and optim_set_pass_count. */
optim_status accumulate_gradients(optim_optimizer *opt, const int64_t *ids, int64_t id_count);
optim_status get_pass_count(const optim_optimizer *opt, int32_t slot, int64_t *passes);
optim_status set_pass_count(optim_optimizer *opt, int32_t slot, int64_t passes);

/* transfer_values for a tensor's sum, which may have no pass. */
optim_status transfer_sum(optim_optimizer *opt, int32_t slot, const struct transfer *transfer);

/* For an optimizer that holds gradients: before its work list is measured or updated, and after an
 * update. */
optim_status check_sums(const optim_optimizer *opt, bool is_whole);
void end_sums(optim_optimizer *opt);

#endif
