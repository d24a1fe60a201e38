#include "dist/dense/averages.h"

optim_status average_segments(struct sharder *sharder, const struct segment *segments,
                              int32_t count, struct addends addends) {
    const struct device *device = device_of(sharder->opt);
    const int64_t starts[] = {0, addends.count};
    if (gpu_of(sharder))
        return gpu_of(sharder)->average(device, segments, count, &addends);
    for (const struct segment *segment = segments; segment < segments + count; segment++) {
        for (int32_t i = 0; i < addends.count; i++)
            sharder->addends[i] = addend_at(&addends, segment->own, segment->others, i);
        device->backend->average(device, &(struct averages){.values = segment->averages,
                                                            .grads = sharder->addends,
                                                            .starts = starts,
                                                            .count = 1,
                                                            .width = segment->count,
                                                            .dtype = segment->dtype,
                                                            .divisor = addends.divisor});
    }
    return OPTIM_OK;
}
