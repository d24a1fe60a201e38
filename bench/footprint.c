#include "footprint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats.h"
#include "model.h"
#include "support.h"

void read_while_stepping(optim_optimizer *optimizer, meter *read_meter, const void *source,
                         struct footprint *footprint) {
    struct footprint second = *footprint;
    step_optimizer(optimizer);
    read_meter(optimizer, source, &second);
    for (int step = 3; step <= FOOTPRINT_STEPS; step++)
        step_optimizer(optimizer);
    read_meter(optimizer, source, footprint);
    for (int i = 0; i < footprint->count; i++)
        footprint->readings[i].growth = footprint->readings[i].bytes - second.readings[i].bytes;
}

void tally_add(struct tally *tally, int64_t bytes) {
    tally->live += bytes;
    if (tally->live > tally->peak)
        tally->peak = tally->live;
}

static void *counted_allocate(void *tally, size_t bytes, size_t alignment, int32_t device,
                              void *stream) {
    (void)device, (void)stream;
    void *memory = NULL;
    if (posix_memalign(&memory, alignment < sizeof memory ? sizeof memory : alignment, bytes) != 0)
        return NULL;
    tally_add(tally, (int64_t)bytes);
    return memory;
}

static void counted_release(void *tally, void *memory, size_t bytes, int32_t device, void *stream) {
    (void)device, (void)stream;
    tally_add(tally, -(int64_t)bytes);
    free(memory);
}

static void read_tally(const optim_optimizer *optimizer, const void *source,
                       struct footprint *footprint) {
    const struct tally *tally = source;
    optim_memory memory = {OPTIM_MEMORY_INIT};
    require(optim_get_memory(optimizer, &memory));
    footprint->readings[0].bytes = memory.total;
    footprint->readings[1].bytes = tally->live;
    footprint->readings[2].bytes = tally->peak;
}

struct footprint footprint_by_allocator(const char *workload, bool amsgrad, int threads) {
    struct footprint footprint = {
        3,
        {{.measure = "optim_get_memory"}, {.measure = "allocated"}, {.measure = "allocated peak"}}};
    struct tally tally = {0};
    const optim_allocator allocator = {OPTIM_ALLOCATOR_INIT, .user = &tally,
                                       .allocate = counted_allocate, .release = counted_release};
    struct model model = model_create(workload);
    model_start(&model, amsgrad, threads, &allocator);
    read_while_stepping(model.optimizer, read_tally, &tally, &footprint);
    model_destroy(&model);
    return footprint;
}

struct usage {
    int64_t resident, resident_peak, size, size_peak;
};

static int64_t field_bytes(const char *status, const char *field) {
    const char *line = strstr(status, field);
    if (!line)
        die("/proc/self/status has no %s", field);
    return 1024 * strtoll(line + strlen(field), NULL, 10);
}

/* No stdio here, since it would allocate. */
static struct usage read_usage(void) {
    char status[8192] = "";
    const int file = open("/proc/self/status", O_RDONLY);
    if (file < 0 || read(file, status, sizeof status - 1) <= 0)
        die("could not read /proc/self/status");
    close(file);
    return (struct usage){field_bytes(status, "VmRSS:"), field_bytes(status, "VmHWM:"),
                          field_bytes(status, "VmSize:"), field_bytes(status, "VmPeak:")};
}

static void read_system(const optim_optimizer *optimizer, const void *source,
                        struct footprint *footprint) {
    (void)optimizer;
    const struct usage *before = source;
    const struct usage now = read_usage();
    footprint->readings[0].bytes = now.resident - before->resident;
    footprint->readings[1].bytes = now.resident_peak - before->resident;
    footprint->readings[2].bytes = now.size - before->size;
    footprint->readings[3].bytes = now.size_peak - before->size;
}

/* Thread stacks, the threads' malloc arenas and the library's code are not state, so a small model
 * brings them in first. It is kept, or the state could hide in the memory that it had freed. */
static struct model warm_up(bool amsgrad, int threads) {
    struct model model = model_create("mlp");
    model_start(&model, amsgrad, threads, NULL);
    OPENMP(omp parallel num_threads(threads)) {
        void *volatile memory = malloc(1);
        free(memory);
    }
    return model;
}

struct footprint footprint_by_system(const char *workload, bool amsgrad, int threads) {
    /* Linux adds up resident pages in batches of as many as 64 a thread. */
    const int64_t batches = 64 * sysconf(_SC_PAGESIZE) * threads;
    struct footprint footprint = {4,
                                  {{.measure = "resident", .resolution = batches},
                                   {.measure = "resident peak", .resolution = batches},
                                   {.measure = "virtual"},
                                   {.measure = "virtual peak"}}};
    struct model small = warm_up(amsgrad, threads);
    struct model model = model_create(workload);
    const struct usage before = read_usage();
    model_start(&model, amsgrad, threads, NULL);
    read_while_stepping(model.optimizer, read_system, &before, &footprint);
    model_destroy(&model);
    model_destroy(&small);
    return footprint;
}

struct footprint footprint_of_format(int format, const char *workload, bool amsgrad, int threads) {
    struct footprint footprint = {2, {{.measure = "resident"}, {.measure = "resident peak"}}};
    struct model small = warm_up(amsgrad, threads);
    const struct usage before = read_usage();
    struct formatted_model model =
        formatted_model_create(workload, &formats[format], amsgrad, threads);
    read_while_stepping(model.optimizer, read_system, &before, &footprint);
    formatted_model_destroy(&model);
    model_destroy(&small);
    return footprint;
}
