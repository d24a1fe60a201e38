/* The update of a work list, shared among threads by elements. */
#ifndef CPU_APPLY_H
#define CPU_APPLY_H

#include "backend.h"

optim_status cpu_apply(struct backend_view *view, const struct work_list *work,
                       const optim_measurement *measurement);

#endif
