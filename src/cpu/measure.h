/* The norm and the overflow check of a work list. */
#ifndef CPU_MEASURE_H
#define CPU_MEASURE_H

#include "backend.h"

optim_status cpu_measure(struct backend_view *view, const struct work_list *work, bool add,
                         optim_measurement *measurement);

#endif
