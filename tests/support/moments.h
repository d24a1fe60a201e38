/* The moments' formats as docs/formats.md defines them, by arithmetic of the tests' own. */
#ifndef SUPPORT_MOMENTS_H
#define SUPPORT_MOMENTS_H

#include "optim.h"

/* One element of a moment, still times its factor. A rounding errs by no more than the gap. */
struct stored {
    double value, gap;
};

/* `buffers` has m, v and the maximum in host memory, and `moment` is an index into it. Only the
 * tensor's count, dtype and formats are read. */
struct stored stored_moment(const optim_tensor *tensor, const void *const buffers[3], int moment,
                            int64_t i);

/* 0 for a format that has no blocks. */
int code_bits(optim_format format);

#endif
