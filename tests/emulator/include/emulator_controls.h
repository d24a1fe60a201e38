/* What a test can do to the emulator, and learn from it, that it cannot with a real GPU. It also
 * reads these numbers from the environment:
 *
 *     EMULATOR_SEED       picks another order of blocks and threads
 *     EMULATOR_GIB        gives each kind of memory that many GiB instead of one
 *     EMULATOR_FLUSH      is the first emulator_flush
 *     EMULATOR_ESTIMATES  1 or -1 makes approximate roots and reciprocals as high or as low as
 *                         NVIDIA's manual allows */
#ifndef EMULATOR_CONTROLS_H
#define EMULATOR_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum emulator_lack {
    EMULATOR_LACKS_NOTHING,
    EMULATOR_LACKS_DRIVER,
    EMULATOR_LACKS_DEVICES,
    EMULATOR_LACKS_MEMORY_POOLS,
    EMULATOR_LACKS_KERNEL_IMAGE,
    EMULATOR_LACKS_PINNED_MEMORY, /* no more can be allocated */
    EMULATOR_LACKS_EARLY_START    /* its kernels were compiled for sm_80 */
};

void emulator_set_lack(enum emulator_lack new_lack);

/* Whether kernels can use ordinary host memory, as with HMM. At first they cannot. */
void emulator_reach_system_memory(bool reaches);

/* What calls return while the driver is lacking; at first cudaErrorInsufficientDriver. */
void emulator_set_driver_error(int error);

/* When a flushing instruction judges whether its result is subnormal. NVIDIA does not say. */
enum emulator_flush {
    EMULATOR_FLUSHES_BEFORE_ROUNDING,
    EMULATOR_FLUSHES_AFTER_FULL_ROUNDING,      /* to 24 bits, as x86 does */
    EMULATOR_FLUSHES_AFTER_SUBNORMAL_ROUNDING, /* to the result that it would have without flushing
                                                */
    EMULATOR_FLUSHES
};

void emulator_set_flush(enum emulator_flush new_flush);

/* Numbers the runtime calls from here on, starting at 1. Call `failing`, if not 0, returns
 * cudaErrorUnknown, and does nothing unless it is a wait for a stream. */
void emulator_fail_call(int64_t failing);

/* The name of one of those calls, or NULL if it has not been made. */
const char *emulator_call_name(int64_t number);

struct emulator_counters {
    int64_t launches;            /* of any kernel, queued or captured; replays do not count */
    int64_t early_launches;      /* those that may start before the previous kernel has ended */
    int64_t urgent_launches;     /* those on a stream of the highest priority */
    int64_t blocks;              /* of all those launches */
    int64_t replayed;            /* launches, copies and memsets */
    int64_t copies;              /* and memsets */
    int64_t waits;               /* of the host, for a stream or a device */
    int64_t device_waits;        /* those that were for a whole device */
    int64_t allocations;         /* of any kind of memory */
    int64_t wide_accesses;       /* of 16 bytes, by __ldcg and __stcg */
    int64_t device_bytes;        /* allocated, and not yet freed in stream order */
    int64_t events;              /* created, and not yet destroyed */
    int64_t pinned_bytes;        /* allocated, and not yet freed */
    int64_t bytes_in, bytes_out; /* that copies have taken to a device, and from one */
    bool started;                /* the runtime has been called */
};

struct emulator_counters emulator_counts(void);

/* The launches of the kernels that have `name` in their names. */
int64_t emulator_launches_of(const char *name);

#ifdef __cplusplus
}
#endif

#endif
