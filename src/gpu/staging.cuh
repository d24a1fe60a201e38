/* Updating tensors whose state is in pinned host memory, a piece at a time.
 *
 * One stream copies a piece's state into one of a few areas on the device, the context's stream
 * updates it there, and a third copies it back. So the copy engines keep both directions of the
 * link busy, and no multiprocessor sits waiting for the link while other kernels could use it. */
#ifndef GPU_STAGING_CUH
#define GPU_STAGING_CUH

#include "gpu/schedule.cuh"

namespace gpu {

/* One arrives, one is updated, one leaves, and one covers a late kernel. */
constexpr int STAGING_AREAS = 4;

/* Zeroed, it is empty. The areas are the engine's `staging`. */
struct staging {
    void *inward, *outward;       /* streams */
    void *handover;               /* an event that is waited for as soon as it is recorded */
    void *emptied[STAGING_AREAS]; /* events */
};

optim_status reserve_staging(struct engine *engine, staging *streams);
void release_staging(struct engine *engine, staging *streams);

/* The next two expect the device to be current, and a schedule with staged slices. The first lets
 * their copies start after the work that the context's stream has now. */
optim_status open_staging(const struct engine *engine, const staging &streams);

/* Comes after the kernel that prepares. The context's stream then waits for the last copy. */
optim_status update_staged(const struct engine *engine, const struct work_list *work,
                           const schedule &plan, const task *tasks, const staging &streams);

} // namespace gpu

#endif
