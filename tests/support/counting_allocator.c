#include "support/counting_allocator.h"

#include "support/aligned.h"
#include "support/device.h"
#include "support/expect.h"

static void *allocate(void *user, size_t bytes, size_t alignment, int32_t device, void *stream) {
    struct allocations *allocations = user;
    (void)stream;
    EXPECT(bytes > 0 && alignment <= 256);
    if (++allocations->calls == allocations->failing_call)
        return NULL;
    allocations->bytes += (int64_t)bytes;
    if (allocations->bytes > allocations->peak)
        allocations->peak = allocations->bytes;
    void *dirt = allocate_aligned(bytes, alignment);
    EXPECT(dirt);
    memset(dirt, 0xff, bytes);
    if (device == OPTIM_HOST)
        return dirt;
    void *memory = device == OPTIM_PINNED_HOST ? pinned_allocate(bytes) : device_allocate(bytes);
    to_device(memory, dirt, bytes);
    free_aligned(dirt);
    return memory;
}

static void release(void *user, void *memory, size_t bytes, int32_t device, void *stream) {
    struct allocations *allocations = user;
    (void)stream;
    allocations->bytes -= (int64_t)bytes;
    if (device == OPTIM_HOST)
        free_aligned(memory);
    else if (device == OPTIM_PINNED_HOST)
        pinned_release(memory);
    else
        device_release(memory);
}

optim_status create_counting_context(struct allocations *allocations, optim_context **context) {
    const optim_allocator allocator = {OPTIM_ALLOCATOR_INIT, .user = allocations,
                                       .allocate = allocate, .release = release};
    optim_context_options options = device_options();
    options.allocator = &allocator;
    return optim_context_create(&options, context);
}
