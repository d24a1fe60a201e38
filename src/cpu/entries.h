/* The CPU's entries in the backend table that nothing else calls. */
#ifndef CPU_ENTRIES_H
#define CPU_ENTRIES_H

#include "backend.h"

optim_status cpu_measure(struct backend_view *view, const struct work_list *work, bool add,
                         optim_measurement *measurement);
optim_status cpu_apply(struct backend_view *view, const struct work_list *work,
                       const optim_measurement *measurement);
optim_status cpu_apply_linear(struct backend_view *view, const struct step_settings *settings,
                              int32_t slot, const optim_linear *linear);
optim_status cpu_accumulate(struct backend_view *view, const struct work_list *work);
optim_status cpu_gather(const struct device *device, const struct gather *gather);
void cpu_average(const struct device *device, const struct averages *averages);
uint64_t cpu_fingerprint(const struct device *device, const void *memory, size_t bytes);

extern const struct memory_ops cpu_memory;

#endif
