#ifndef FOOTPRINT_FIT_H
#define FOOTPRINT_FIT_H

#include "report.h"

/* The fields that `only` sets are kept. If nothing fits in `room` bytes, it gives the smallest. */
struct row most_exact_fit(const struct model *model, struct format only, struct setting setting,
                          bool amsgrad, int64_t room);

#endif
