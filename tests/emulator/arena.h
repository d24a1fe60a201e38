/* The memory that the runtime hands out. Addresses are never reused, so that a stale pointer is
 * always caught. */
#ifndef EMULATOR_ARENA_H
#define EMULATOR_ARENA_H

#include "machine.h"

namespace emulator {

extern const size_t DEVICE_BYTES;

struct allocation {
    char *start;
    size_t bytes;
    cudaMemoryType type;
    int device;
    bool usable; /* stream-ordered memory is not, until its stream gets there */
};

/* NULL if there is no room. */
allocation *reserve(cudaMemoryType type, int device, size_t bytes);
void make_usable(allocation *memory);
void release(const void *start);
size_t free_device_bytes();

/* The allocation that holds the address, or NULL. */
allocation *allocation_at(const void *address);

/* Whether the address is a device's or managed, be it allocated or not. */
bool is_device_address(const void *address);

/* Where a copy can reach these bytes. They must be usable, or plain host memory. */
char *copy_view(const void *address, size_t bytes);

/* A device's memory can be touched only while one of these exists. */
class device_access {
  public:
    explicit device_access(int device);
    ~device_access();
};

} // namespace emulator

#endif
