#include "growth/growth.h"

#include <stdio.h>

#include "support/counting_allocator.h"

enum { MOST_PARTS = 12, GROWTH = 10, BYTES_IN_UNIT = 16 };

static uint64_t work_done;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the tools' own names
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void) {
    work_done++;
}

#define COUNT_BYTES(function, Result, First, Second)                                               \
    Result __wrap_##function(First first, Second second, size_t bytes);                            \
    Result __wrap_##function(First first, Second second, size_t bytes) {                           \
        work_done += bytes / BYTES_IN_UNIT;                                                        \
        return function(first, second, bytes);                                                     \
    }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

COUNT_BYTES(memcpy, void *, void *, const void *)
COUNT_BYTES(memmove, void *, void *, const void *)
COUNT_BYTES(memset, void *, void *, int)
COUNT_BYTES(memcmp, int, const void *, const void *)

struct meter {
    const char *names[MOST_PARTS];
    double work[MOST_PARTS];
    int parts;
    double peak_bytes;
};

void end_part(struct meter *meter, const char *name) {
    if (name) {
        EXPECT(meter->parts < MOST_PARTS && work_done > 0);
        meter->names[meter->parts] = name;
        meter->work[meter->parts++] = (double)work_done;
    }
    work_done = 0;
}

/* Work is counted with the default allocator, which has paths of its own, and on one thread. */
static struct meter measure(job run, int64_t size) {
    struct meter meter = {0};
    struct allocations allocations = {0};
    optim_context *contexts[] = {
        NULL, make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = 1})};
    OK(create_counting_context(&allocations, &contexts[0]));
    for (int i = 0; i < LENGTH(contexts); i++) {
        meter.parts = 0;
        run(contexts[i], size, &meter);
        OK(optim_context_destroy(contexts[i]));
        release_buffers();
    }
    EXPECT(allocations.bytes == 0);
    meter.peak_bytes = (double)allocations.peak;
    return meter;
}

static bool report(const char *name, double small, double large, double most) {
    const bool holds = large <= most * small;
    printf("  %-32s %12.0f %12.0f %7.2f%s\n", name, small, large, large / small,
           holds ? "" : "  too fast");
    return holds;
}

bool grows_in_proportion(const char *unit, int64_t size, job run) {
    const struct meter small = measure(run, size), large = measure(run, GROWTH * size);
    const double as_a_sort = GROWTH * log((double)(GROWTH * size)) / log((double)size);
    printf("%-34s %12lld %12lld %7s\n", unit, (long long)size, (long long)size * GROWTH, "growth");
    bool holds = report("peak bytes", small.peak_bytes, large.peak_bytes, GROWTH);
    for (int i = 0; i < small.parts; i++)
        holds &= report(small.names[i], small.work[i], large.work[i], as_a_sort);
    fflush(stdout);
    return holds;
}

bool costs_the_same(const char *unit, job run) {
    enum { FEW = 100, MANY = 100000 };
    const struct meter few = measure(run, FEW), many = measure(run, MANY);
    printf("%-34s %12d %12d %7s\n", unit, FEW, MANY, "growth");
    bool holds = true;
    for (int i = 0; i < few.parts; i++)
        holds &= report(few.names[i], few.work[i], many.work[i], 2);
    fflush(stdout);
    return holds;
}
