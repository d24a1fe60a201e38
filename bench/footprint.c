#include "footprint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu_memory.h"

/* The driver's pool grows in blocks. Their size is not documented, so this is an allowance. */
enum { POOL_BLOCK_BYTES = 32 << 20 };

static void require_gpu(const char *fault) {
    if (fault)
        fail("the GPU failed: %s", fault);
}

static int64_t bytes_in_use(void) {
    size_t bytes = 0;
    require_gpu(gpu_bytes_in_use(GPU, &bytes));
    return (int64_t)bytes;
}

/* Values make no difference to memory. */
static void *gpu_zeros(int64_t count, size_t each) {
    void *memory = NULL;
    require_gpu(gpu_allocate(GPU, (size_t)count * each, &memory));
    return memory;
}

/* What the counting allocator has given out on the host, and on the GPU. */
static struct { int64_t live, peak; } tallies[2];

static void add_to_tally(int32_t device, int64_t bytes) {
    const bool on_gpu = device != OPTIM_HOST;
    tallies[on_gpu].live += bytes;
    if (tallies[on_gpu].live > tallies[on_gpu].peak)
        tallies[on_gpu].peak = tallies[on_gpu].live;
}

static void *counted_allocate(void *user, size_t bytes, size_t alignment, int32_t device,
                              void *stream) {
    (void)user, (void)stream;
    void *memory = NULL;
    if (device != OPTIM_HOST)
        require_gpu(gpu_allocate(device, bytes, &memory));
    else if (posix_memalign(&memory, alignment < sizeof memory ? sizeof memory : alignment, bytes))
        return NULL;
    add_to_tally(device, (int64_t)bytes);
    return memory;
}

static void counted_release(void *user, void *memory, size_t bytes, int32_t device, void *stream) {
    (void)user, (void)stream;
    add_to_tally(device, -(int64_t)bytes);
    if (device == OPTIM_HOST)
        free(memory);
    else
        require_gpu(gpu_release(memory));
}

/* No stdio here, since it would allocate. */
static int64_t process_bytes(const char *field) {
    char status[8192] = "";
    const int file = open("/proc/self/status", O_RDONLY);
    if (file < 0 || read(file, status, sizeof status - 1) <= 0 || !strstr(status, field))
        fail("could not read %s from /proc/self/status", field);
    close(file);
    return 1024 * strtoll(strstr(status, field) + strlen(field), NULL, 10);
}

/* With no optimizer it gives the level to start from, above which the peaks too are taken. */
static struct footprint read_meter(struct probe probe, const optim_optimizer *optimizer) {
    if (probe.meter == GPU_DRIVER)
        return (struct footprint){
            {{"cudaMemGetInfo", bytes_in_use(), .granule = POOL_BLOCK_BYTES}}};
    if (probe.meter == HOST_SYSTEM || probe.meter == WHOLE_MODEL) {
        /* Linux adds up resident pages in batches of as many as 64 a thread. */
        const int64_t batches = 64 * sysconf(_SC_PAGESIZE) * probe.threads;
        return (struct footprint){
            {{"resident", process_bytes("VmRSS:"), .resolution = batches},
             {"resident peak", process_bytes(optimizer ? "VmHWM:" : "VmRSS:"),
              .resolution = batches},
             {"virtual", .bytes = process_bytes("VmSize:")},
             {"virtual peak", .bytes = process_bytes(optimizer ? "VmPeak:" : "VmSize:")}}};
    }
    const bool on_gpu = probe.meter == GPU_ALLOCATOR;
    const optim_memory memory = optimizer ? memory_of(optimizer) : (optim_memory){0};
    return (struct footprint){{on_gpu ? (struct reading){"on_gpu", .bytes = memory.on_gpu}
                                      : (struct reading){"optim_get_memory", .bytes = memory.total},
                               {"allocated", .bytes = tallies[on_gpu].live},
                               {"allocated peak", .bytes = tallies[on_gpu].peak}}};
}

static struct model model_on_gpu(const char *workload) {
    const int64_t elements = list_tensors(workload, NULL).elements;
    float *buffer = gpu_zeros(2 * elements, sizeof(float));
    return model_over(workload, buffer, buffer + elements);
}

static void destroy_model(struct model *model, bool on_gpu) {
    void *buffer = model->tensors->data;
    model_destroy(model);
    if (on_gpu)
        require_gpu(gpu_release(buffer));
}

struct footprint measure_footprint(struct probe probe, const char *workload) {
    const bool on_gpu = probe.meter == GPU_ALLOCATOR || probe.meter == GPU_DRIVER;
    const optim_allocator counting = {OPTIM_ALLOCATOR_INIT, .allocate = counted_allocate,
                                      .release = counted_release};
    optim_context_options where = ON_THREADS(on_gpu ? 0 : probe.threads);
    where.backend = on_gpu ? OPTIM_BACKEND_CUDA : OPTIM_BACKEND_CPU;

    /* Code, thread stacks and the threads' malloc arenas are not state, so a small model brings
     * them in first. It is kept on the host, or the state could hide in the memory that it had
     * freed, and not on a GPU, where the state could hide in the rest of its pool's block. */
    struct model small = on_gpu ? model_on_gpu("1x1") : model_create("mlp", F32_FORMAT);
    model_start(&small, probe.amsgrad, where);
    OPENMP(omp parallel num_threads(probe.threads)) {
        void *volatile memory = malloc(1);
        free(memory);
    }
    if (on_gpu)
        destroy_model(&small, on_gpu);

    struct footprint before = read_meter(probe, NULL);
    struct model model =
        on_gpu ? model_on_gpu(workload) : model_create(workload, &formats[probe.format]);
    if (probe.meter != WHOLE_MODEL)
        before = read_meter(probe, NULL);
    if (probe.meter == HOST_ALLOCATOR || probe.meter == GPU_ALLOCATOR)
        where.allocator = &counting;
    model_start(&model, probe.amsgrad, where);
    step_optimizer(model.optimizer);
    const struct footprint second = read_meter(probe, model.optimizer);
    for (int step = 3; step <= FOOTPRINT_STEPS; step++)
        step_optimizer(model.optimizer);
    struct footprint last = read_meter(probe, model.optimizer);
    for (int i = 0; i < MAX_READINGS; i++) {
        last.readings[i].growth = last.readings[i].bytes - second.readings[i].bytes;
        last.readings[i].bytes -= before.readings[i].bytes;
    }
    destroy_model(&model, on_gpu);
    if (!on_gpu)
        destroy_model(&small, on_gpu);
    return last;
}

/* In backward, the next gradient is made while the last one's update runs. */
enum { GRADIENTS_AT_ONCE = 2 };

static void free_gradient(struct model *model, int64_t id) {
    require(optim_set_grad(model->optimizer, id, NULL));
    require_gpu(gpu_release(model->tensors[id].grad));
    model->tensors[id].grad = NULL;
}

/* Gives the most bytes that were in use. */
static int64_t backward_and_step(struct model *model, bool in_backward) {
    int64_t peak = 0;
    for (int64_t id = model->workload.tensors - 1; id >= 0; id--) {
        if (in_backward && id + GRADIENTS_AT_ONCE < model->workload.tensors)
            free_gradient(model, id + GRADIENTS_AT_ONCE);
        model->tensors[id].grad = gpu_zeros(model->tensors[id].count, sizeof(uint16_t));
        require(optim_set_grad(model->optimizer, id, model->tensors[id].grad));
        if (in_backward)
            require(optim_apply(model->optimizer, &id, 1, NULL));
        else if (id == 0)
            require(optim_step(model->optimizer));
        const int64_t now = bytes_in_use();
        peak = now > peak ? now : peak;
    }
    return peak;
}

struct training_peak measure_training(const char *workload, bool in_backward, bool offload) {
    const optim_context_options cuda = {OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA};
    struct model model = model_without_buffers(workload, &formats[FORMATS - 1]);
    struct training_peak found = {0};
    optim_context *context = NULL;
    require(optim_context_create(&cuda, &context)); /* the kernels' code is no part of it */
    const int64_t before = bytes_in_use();
    model.config.offload = offload;
    require(optim_create(context, &model.config, &model.optimizer));
    optim_context_destroy(context);
    for (int id = 0; id < model.workload.tensors; id++) {
        const int64_t bytes = model.tensors[id].count * (int64_t)sizeof(uint16_t);
        model.tensors[id].data = gpu_zeros(model.tensors[id].count, sizeof(uint16_t));
        found.largest_gradient = bytes > found.largest_gradient ? bytes : found.largest_gradient;
    }
    model_add_to(&model, model.optimizer);

    found.on_gpu = backward_and_step(&model, in_backward) - before;
    found.pinned = memory_of(model.optimizer).offloaded;
    for (int id = 0; id < model.workload.tensors; id++) {
        require_gpu(gpu_release(model.tensors[id].grad));
        require_gpu(gpu_release(model.tensors[id].data));
    }
    model_destroy(&model);
    return found;
}
