#include <stdlib.h>

#include "fused/layout.h"
#include "gpu_memory.h"
#include "program.h"
#include "sizes.h"
#include "system.h"

enum { STEPS = 3, ALIGNMENT = 256 };

static struct measured read_meters(int device) {
    size_t on_gpu = 0;
    if (device != OPTIM_HOST)
        require_gpu(gpu_bytes_in_use(device, &on_gpu));
    return (struct measured){.resident = resident_bytes(), .on_gpu = (int64_t)on_gpu};
}

static size_t room_for(const struct parameter *parameter, struct format format) {
    const optim_tensor tensor = tensor_for(parameter, format);
    const int64_t bytes = parameter->is_trained ? tensor.count * dtype_bytes((int)tensor.dtype) : 0;
    return round_up((size_t)bytes, ALIGNMENT);
}

/* Values make no difference to memory, but the host's pages must have been written. */
static char *make_touched_buffer(int device, size_t bytes) {
    char *buffer = make_buffer(device, bytes);
    for (size_t i = 0; device == OPTIM_HOST && i < bytes; i += PAGE_BYTES)
        ((volatile char *)buffer)[i] = 0;
    return buffer;
}

static struct measured take_steps(const struct model *model, struct format format,
                                  const optim_config *config, optim_context *context, int device) {
    size_t bytes = 0;
    for (int64_t i = 0; i < model->tensor_count; i++)
        bytes += room_for(&model->tensors[i], format);
    char *buffer = make_touched_buffer(device, 2 * bytes), *next = buffer;
    optim_optimizer *optimizer = NULL;
    optim_memory memory = {OPTIM_MEMORY_INIT};

    const struct measured before = read_meters(device);
    require(optim_create(context, config, &optimizer));
    for (int64_t i = 0; i < model->tensor_count; next += room_for(&model->tensors[i++], format)) {
        optim_tensor tensor = tensor_for(&model->tensors[i], format);
        tensor.data = next;
        tensor.grad = next + bytes;
        if (model->tensors[i].is_trained)
            require(optim_add(optimizer, &tensor, NULL));
    }
    for (int step = 0; step < STEPS; step++)
        require(optim_step(optimizer));
    const struct measured after = read_meters(device);

    require(optim_get_memory(optimizer, &memory));
    require(optim_destroy(optimizer));
    free_buffer(device, buffer);
    return (struct measured){memory.total, memory.moment2_max, after.resident - before.resident,
                             after.on_gpu - before.on_gpu};
}

int usual_device(void) {
    int32_t gpus = 0;
    return optim_device_count(OPTIM_BACKEND_CUDA, &gpus) == OPTIM_OK ? 0 : OPTIM_HOST;
}

struct measured measure(const struct model *model, struct format format, struct setting setting,
                        bool amsgrad, int device) {
    const struct sizes sizes = predict(model, format, setting, amsgrad);
    const int64_t on_host = sizes.of[device == OPTIM_HOST ? TOTAL_BYTES : PINNED_BYTES];
    if (on_host > physical_bytes())
        fail("--measure would take %.1f GB of this machine's %.1f GB", (double)on_host / 1e9,
             (double)physical_bytes() / 1e9);
    const optim_config config = config_for(format, setting, amsgrad);
    optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT};
    optim_context *context = NULL;
    if (device != OPTIM_HOST) {
        options.backend = OPTIM_BACKEND_CUDA;
        options.device = device;
    }
    require(optim_context_create(&options, &context));

    /* Code and the threads' stacks are not state, so a small model brings them in first. */
    const struct model small = {.tensors = &(struct parameter){1 << 20, .is_trained = true},
                                .tensor_count = 1};
    take_steps(&small, format, &config, context, device);
    const struct measured measured = take_steps(model, format, &config, context, device);
    require(optim_context_destroy(context));
    return measured;
}
