/* A CPU or a GPU as a context has opened it, and the operations on its memory. */
#ifndef BASE_DEVICE_H
#define BASE_DEVICE_H

#include "optim.h"

/* base/heap.h makes and frees these. All zero when empty. */
struct allocation {
    void *memory;
    size_t bytes;
};

/* Where and how a context runs. Steps only read it. */
struct device {
    const struct backend *backend;
    const struct memory_ops *memory;
    optim_allocator allocator; /* the caller's; all zero if there is none */
    int32_t ordinal;           /* OPTIM_HOST for the CPU */
    void *stream;
    size_t alignment; /* of state buffers */
    char name[128];
    bool has_pool;              /* of stream-ordered memory */
    bool can_start_early;       /* a kernel, while the one before it still runs */
    bool reaches_system_memory; /* that has not been pinned */

    optim_isa isa;
    int32_t threads;
    optim_parallel_for parallel_for;
    void *parallel_for_user;
};

/* On a GPU, each but the checks waits for the stream. */
struct memory_ops {
    /* Gives zeros. */
    optim_status (*allocate)(const struct device *device, size_t bytes, void **memory);
    optim_status (*release)(const struct device *device, void *memory, size_t bytes);
    /* The same for host memory that the device can use. */
    optim_status (*allocate_pinned)(const struct device *device, size_t bytes, void **memory);
    optim_status (*release_pinned)(const struct device *device, void *memory, size_t bytes);
    /* It may be offloaded state. */
    optim_status (*zero)(const struct device *device, void *memory, size_t bytes);
    /* Either side may be host memory. */
    optim_status (*copy)(const struct device *device, void *to, const void *from, size_t bytes);
    optim_status (*wait)(const struct device *device);
    /* Fails for memory that the device cannot use. */
    optim_status (*check_pointer)(const struct device *device, const char *field,
                                  const void *memory);
    /* The same for state, which may be offloaded. */
    optim_status (*check_state_pointer)(const struct device *device, const char *field,
                                        const void *memory);
};

static inline bool is_host(const struct device *device) {
    return device->ordinal == OPTIM_HOST;
}

static inline optim_status device_copy(const struct device *device, void *to, const void *from,
                                       size_t bytes) {
    return bytes ? device->memory->copy(device, to, from, bytes) : OPTIM_OK;
}

static inline optim_status device_zero(const struct device *device, void *memory, size_t bytes) {
    return bytes ? device->memory->zero(device, memory, bytes) : OPTIM_OK;
}

#endif
