/* Updating tensors whose state is in pinned host memory, a piece at a time.
 *
 * Pieces take turns at a few areas on the device. Each area has a stream, which copies a piece's
 * state in, updates it there and copies it back. So the copy engines keep both directions of the
 * link busy, and no multiprocessor sits waiting for the link while other kernels could use it.
 *
 * A pinned sum of gradients is added to in the same way. The context's stream only copies each
 * piece of the gradient into an area, so it waits for the link only while all areas are in use. */
#ifndef GPU_HOST_STAGING_CUH
#define GPU_HOST_STAGING_CUH

#include "gpu/host/schedule.cuh"

namespace gpu {

/* One arrives, one is updated, one leaves, and one covers a late kernel. */
constexpr int STAGING_AREAS = 4;

/* Zeroed, it is empty. The areas are the view's `staging`. */
struct staging {
    void *of_area[STAGING_AREAS]; /* streams */
    void *handover;               /* an event that is waited for as soon as it is recorded */
    /* The piece of a sum that each area has had last, until the context's stream has joined it. */
    const char *sums[STAGING_AREAS];
    int next_area; /* for a sum */
};

optim_status reserve_staging(struct backend_view *view, staging *streams);
void release_staging(struct backend_view *view, staging *streams);

/* The next two expect the device to be current, and a schedule with staged slices. The first comes
 * after the kernel that prepares, and lets the pieces start once that has run. */
optim_status open_staging(const struct backend_view *view, const staging &streams);

/* The context's stream then waits for the last copy. */
optim_status update_staged(const struct backend_view *view, const struct work_list *work,
                           const schedule &scheduled, const task *tasks, const staging &streams);

/* These expect the device to be current. The first is for a whole tensor whose sum is pinned. */
optim_status add_staged(const struct backend_view *view, const pass_job &whole, staging *streams);
optim_status join_staged_sums(const struct backend_view *view, staging *streams);

} // namespace gpu

#endif
