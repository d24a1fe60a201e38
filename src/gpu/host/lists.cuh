/* Work lists on the device: the one that changes from step to step, and those that graphs keep. */
#ifndef GPU_HOST_LISTS_CUH
#define GPU_HOST_LISTS_CUH

#include "gpu/host/mirror.cuh"
#include "gpu/host/schedule.cuh"

namespace gpu {

/* Graphs have room for this many lists of all tensors, or for more that are shorter. It is set
 * aside early, since nothing may be allocated during a capture. */
constexpr size_t KEPT_LISTS = 4;

/* Zeroed, it is empty. */
struct lists {
    mirror tables[LIST_TABLES];
    mirror kept; /* lists end to end, which stay as they are while a graph holds a step */
    size_t kept_bytes, kept_room;
    bool graph_writes_list; /* one that found no room does, at times that the host cannot know */
};

optim_status reserve_lists(struct heap *heap, size_t tensors, lists *all);
void release_lists(struct heap *heap, lists *all);

/* For when no graph holds a step any more. */
void forget_graphs(lists *all);

/* Puts the schedule's list on the device, for work that is about to be queued or captured. */
optim_status send_list(const schedule &scheduled, bool capturing, void *stream, lists *all,
                       device_list *sent);

} // namespace gpu

#endif
