#include "support/checkpoints.h"

optim_status save_run(const struct run *run, const char *path) {
    return optim_save(run->optimizer, &SAVING(.path = path, .weights = true));
}

optim_status load_run(const struct run *run, const char *path) {
    return optim_load(run->optimizer, &LOADING(.path = path, .weights = true));
}

#define BF16(master) .dtype = OPTIM_BF16, .master_format = (master)

const struct storage storages[STORAGES] = {
    {"f32", 1e-6, 1e-6, .spec = {.dtype = OPTIM_F32}},
    {"f64_amsgrad", 1e-14, 1e-14, .spec = {.dtype = OPTIM_F64}, .amsgrad = true},
    {"f16_master", 1e-6, 1e-6, .spec = {.dtype = OPTIM_F16, .master_format = OPTIM_MASTER_F32}},
    {"bf16_master", 1e-6, 1e-6, .spec = {BF16(OPTIM_MASTER_F32)}},
    {"split16", 1e-6, 1e-6, .spec = {BF16(OPTIM_MASTER_SPLIT16)}},
    {"split8_8bit", 0x1p-15, 0x1p-3,
     .spec = {BF16(OPTIM_MASTER_SPLIT8), MOMENTS(OPTIM_FORMAT_8BIT)}},
    {"stochastic_bf16_amsgrad", 0x1p-7, 0x1p-7,
     .spec = {BF16(OPTIM_MASTER_STOCHASTIC), MOMENTS(OPTIM_FORMAT_BF16)}, .amsgrad = true},
    {"f16_alone", 0x1p-11, 1e-6, .spec = {.dtype = OPTIM_F16, .master_format = OPTIM_MASTER_NONE}},
    {"no_moment1", 1e-6, 1e-6, .spec = {.dtype = OPTIM_F32, .moment1_format = OPTIM_FORMAT_NONE}},
    {"row_steps", 1e-6, 1e-6,
     .spec = {.dtype = OPTIM_F32, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = ROW_WIDTH}},
    {"stochastic_master_ema", 1e-6, 1e-6, .spec = {BF16(OPTIM_MASTER_F32_STOCHASTIC), .ema = true},
     .is_of_version_2 = true}};

optim_tensor named(const char *name, struct spec spec) {
    optim_tensor tensor = without_state(make_tensor(spec));
    tensor.name = name;
    return tensor;
}

struct run begin_run(optim_context *context, const struct storage *storage, int64_t count) {
    const int64_t shape[] = {count / 2, 2};
    optim_config config = base_config();
    struct spec spec = storage->spec;
    spec.count = count;
    config.amsgrad = storage->amsgrad;
    config.offload = storage->offload;
    config.ema_decay = spec.ema ? 0.75 : 0;
    if (spec.moment1_format == OPTIM_FORMAT_NONE)
        config.beta1 = 0;
    struct run run = {.tensor = named("w", spec)};
    OK(optim_create(context ? context : test_context(), &config, &run.optimizer));
    destroy_with_buffers(run.optimizer, NULL);
    optim_tensor shaped = run.tensor;
    shaped.shape = storage->has_no_shape ? NULL : shape;
    shaped.dims = shaped.shape ? 2 : 0;
    OK(optim_add(run.optimizer, &shaped, NULL));
    return run;
}

double run_gradient(int step, int64_t i) {
    return (i % 2 ? -1 : 1) * (double)((i + 5 * (int64_t)step) % 13 + 1) / 8;
}

void advance(struct run *run, int first, int end) {
    optim_tensor *tensor = &run->tensor;
    double *grads = make_scratch((size_t)tensor->count * sizeof *grads);
    for (int step = first; step < end; step++) {
        for (int64_t i = 0; i < tensor->count; i++)
            grads[i] = run_gradient(step, i);
        if (tensor->sparsity == OPTIM_DENSE) {
            put(tensor, G, grads);
        } else {
            const int64_t rows[] = {0, 1};
            give_rows(tensor, OPTIM_INDEX_I64, rows, 2 - step % 2, grads);
            OK(optim_set_rows(run->optimizer, 0, tensor->rows));
        }
        OK(optim_step(run->optimizer));
    }
}

static void mix(uint64_t *hash, const void *memory, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) {
        unsigned char byte = 0;
        memcpy(&byte, (const char *)memory + i, 1);
        *hash = (*hash ^ byte) * 0x100000001b3U;
    }
}

static void mix_buffer(uint64_t *hash, const void *buffer, int64_t bytes) {
    char piece[4096];
    for (int64_t done = 0; buffer && done < bytes; done += LENGTH(piece)) {
        const size_t here = (size_t)(bytes - done < LENGTH(piece) ? bytes - done : LENGTH(piece));
        to_host(piece, (const char *)buffer + done, here);
        mix(hash, piece, here);
    }
}

uint64_t fingerprint(optim_optimizer *optimizer) {
    uint64_t hash = 1;
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    for (int64_t id = 0; optim_get_tensor(optimizer, id, &tensor) == OPTIM_OK; id++) {
        optim_config config = base_config();
        optim_layout layout = {OPTIM_LAYOUT_INIT};
        OK(optim_get_config(optimizer, tensor.group, &config));
        OK(optim_get_layout(&config, &tensor, &layout));
        const double settings[] = {config.lr,
                                   config.beta1,
                                   config.beta2,
                                   config.eps,
                                   config.weight_decay,
                                   config.decoupled_decay,
                                   config.maximize,
                                   config.eps_before_correction,
                                   config.no_bias_correction,
                                   *tensor.lr_scale,
                                   tensor.frozen};
        const uint64_t noise[] = {config.seed, tensor.noise_key};
        mix(&hash, settings, sizeof settings);
        mix(&hash, noise, sizeof noise);
        mix_buffer(&hash, tensor.data, (int64_t)part_bytes(&tensor, P));
        mix_buffer(&hash, tensor.moment1, layout.moment1_bytes);
        mix_buffer(&hash, tensor.moment2, layout.moment2_bytes);
        mix_buffer(&hash, tensor.moment2_max, layout.moment2_max_bytes);
        mix_buffer(&hash, tensor.master, layout.master_bytes);
        mix_buffer(&hash, tensor.ema, layout.ema_bytes);
        mix_buffer(&hash, tensor.ema_stamps, layout.ema_stamps_bytes);
        mix_buffer(&hash, tensor.ema_clock, layout.ema_clock_bytes);
        mix_buffer(&hash, tensor.row_steps, layout.row_steps_bytes);
        mix_buffer(&hash, tensor.factors, layout.factors_bytes);
        mix_buffer(&hash, tensor.norm_average, layout.norm_average_bytes);
        mix_buffer(&hash, tensor.step, sizeof *tensor.step);
    }
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    if (optim_get_loss_scaling(optimizer, &scaling) == OPTIM_OK)
        mix(&hash, &scaling, sizeof scaling);
    return hash;
}
