#include "suite/combinations/subject.h"

#include "support/routes.h"

/* The values are large, so that each option shows even in bf16 weights. */
struct settings settings_of(const struct choice *choice) {
    const int *of = choice->of;
    const int64_t width = of[WIDTH] == ODD_WIDTH ? WIDEST : OPTIM_BLOCK_ELEMENTS;
    return (struct settings){.config = {.size = sizeof(optim_config),
                                        .lr = 0.2,
                                        .beta1 = of[NO_BETA1] ? 0 : 0.5,
                                        .beta2 = 0.7,
                                        .eps = 0.1,
                                        .weight_decay = of[DECAY] == NO_DECAY ? 0 : 0.3,
                                        .decoupled_decay = of[DECAY] >= DECOUPLED_DECAY,
                                        .cautious_decay = of[DECAY] == CAUTIOUS_DECAY,
                                        .ema_decay = of[AVERAGE] ? 0.6 : 0,
                                        .amsgrad = of[AMSGRAD],
                                        .maximize = of[MAXIMIZE],
                                        .eps_before_correction = of[EPS_FIRST],
                                        .no_bias_correction = of[UNCORRECTED],
                                        .offload = of[OFFLOAD],
                                        .max_tensor_norm = of[TENSOR_CLIP] ? 2 : 0},
                             .tensor = {OPTIM_TENSOR_INIT, .count = ROWS * width,
                                        .dtype = (optim_dtype)(of[WEIGHT_TYPE] + 1),
                                        .grad_dtype = (optim_dtype)(of[GRAD_TYPE] + 1),
                                        .master_format = (optim_master)(of[MASTER] + 1),
                                        .moment1_format = (optim_format)(of[MOMENT1] + 1),
                                        .moment2_format = (optim_format)(of[MOMENT2] + 1),
                                        .sparsity = (optim_sparsity)of[SPARSITY],
                                        .row_width = of[SPARSITY] ? width : 0},
                             .width = width,
                             .lr_scale = of[LR_SCALE] ? 1.7 : 1,
                             .multiplier = of[MULTIPLIER] ? 0.6 : 1,
                             .max_grad_norm = of[CLIP] ? 3 : 0};
}

/* The arguments of a call. They point into each other. */
struct request {
    struct settings settings;
    optim_rows rows;
    optim_step_options options;
};

static void make_request(const struct subject *subject, struct request *request) {
    const int *of = subject->choice.of;
    struct image *image = subject->on_device;
    optim_tensor *tensor = &request->settings.tensor;
    request->settings = settings_of(&subject->choice);
    request->rows = (optim_rows){OPTIM_ROWS_INIT, .indices = image->indices, .values = image->grad,
                                 .count = ROWS};
    request->options =
        (optim_step_options){OPTIM_STEP_OPTIONS_INIT,
                             .skip = of[SKIP] ? &image->skip : NULL,
                             .loss_scale = of[OWN_SCALE] ? &image->loss_scale : NULL,
                             .grad_multiplier = of[MULTIPLIER] ? &image->multiplier : NULL,
                             .max_grad_norm = request->settings.max_grad_norm,
                             .check_finite = of[CHECK_FINITE],
                             .zero_grad = of[ZERO_GRAD]};
    tensor->data = image->weights;
    tensor->lr_scale = of[LR_SCALE] ? &request->settings.lr_scale : NULL;
    if (of[GRADIENT] == WHOLE_GRADIENT && of[CALL] != LINEAR_CALL)
        tensor->grad = image->grad;
    if (of[GRADIENT] == LISTED_ROWS && of[CALL] != SPARSE_CALL)
        tensor->rows = &request->rows;
    if (of[STATE] == CALLERS_STATE) {
        tensor->moment1 = image->moment1;
        tensor->moment2 = image->moment2;
        tensor->moment2_max = image->moment2_max;
        tensor->master = image->master;
        tensor->ema = image->ema;
        tensor->factors = image->factors;
        tensor->step = &image->step;
        tensor->row_steps = image->row_steps;
    }
}

static optim_status create_optimizer(struct subject *subject, const struct request *request,
                                     float loss_scale) {
    const struct settings *settings = &request->settings;
    if (subject->choice.of[STATE] == CALLERS_STATE) {
        PASS_ON(optim_plan_create(subject->context, &settings->config, 1, &settings->tensor, 1,
                                  &subject->optimizer));
    } else {
        PASS_ON(optim_create(subject->context, &settings->config, &subject->optimizer));
        PASS_ON(optim_add(subject->optimizer, &settings->tensor, NULL));
    }
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    scaling.scale = loss_scale;
    if (subject->choice.of[MANAGED_SCALE])
        PASS_ON(optim_set_loss_scaling(subject->optimizer, &scaling));
    return optim_set_step_options(subject->optimizer, &request->options);
}

static optim_status call_phases(const struct subject *subject) {
    const int *of = subject->choice.of;
    optim_measurement *measurement =
        of[CLIP] || of[CHECK_FINITE] || of[MANAGED_SCALE] ? subject->measurement : NULL;
    if (measurement)
        PASS_ON(optim_measure(subject->optimizer, NULL, OPTIM_ALL_TENSORS, false, measurement));
    PASS_ON(optim_apply(subject->optimizer, &(int64_t){0}, 1, measurement));
    return optim_finish(subject->optimizer);
}

static optim_status call(const struct subject *subject, const struct request *request,
                         optim_report *report) {
    const optim_config *config = &request->settings.config;
    const optim_tensor *tensor = &request->settings.tensor;
    switch (subject->choice.of[CALL]) {
    case DENSE_CALL:
        return optim_adam_dense(subject->context, config, tensor);
    case SPARSE_CALL:
        return optim_adam_sparse(subject->context, config, tensor, &request->rows);
    case MULTI_CALL:
        return optim_adam_multi(subject->context, config, 1, tensor, 1);
    case FUSED_CALL:
        return optim_adam_fused(subject->context, config, 1, tensor, 1, &request->options, report);
    case STEP_CALL:
        return optim_step(subject->optimizer);
    case PHASE_CALLS:
        return call_phases(subject);
    default:
        return optim_apply_linear(
            subject->optimizer, 0,
            &(optim_linear){OPTIM_LINEAR_INIT, .sgemm = outer_product,
                            .inputs = subject->on_device->inputs,
                            .output_grads = subject->on_device->output_grads, .batch = 1,
                            .in_features = request->settings.width, .out_features = ROWS});
    }
}

static void fetch_state(optim_optimizer *optimizer, struct image *image) {
    void *const places[ALL_PARTS] = {[M] = image->moment1,
                                     [V] = image->moment2,
                                     [VMAX] = image->moment2_max,
                                     [W] = image->master};
    const optim_tensor tensor = described(optimizer, 0);
    for (enum part part = M; part < E; part++)
        if (part_of(&tensor, part))
            to_host(places[part], part_of(&tensor, part), part_bytes(&tensor, part));
    if (tensor.ema)
        OK(optim_read_state(optimizer, 0, OPTIM_EMA, 0, tensor.count, image->ema));
    if (tensor.row_steps)
        to_host(image->row_steps, tensor.row_steps, sizeof image->row_steps);
    image->step = steps_of(&tensor);
    image->factors[0] = factor_of(&tensor, M);
    image->factors[1] = factor_of(&tensor, V);
}

optim_status step_image(struct subject *subject, struct image *image, optim_report *report) {
    struct request request;
    optim_status status = OPTIM_OK;
    make_request(subject, &request);
    to_device(subject->on_device, image, sizeof *image);
    if (subject->choice.of[CALL] >= STEP_CALL && !subject->optimizer)
        status = create_optimizer(subject, &request, image->loss_scale);
    if (status == OPTIM_OK)
        status = call(subject, &request, report);
    to_host(image, subject->on_device, sizeof *image);
    if (status == OPTIM_OK && subject->optimizer)
        OK(optim_get_report(subject->optimizer, report));
    if (status == OPTIM_OK && subject->choice.of[STATE] == LIBRARYS_STATE)
        fetch_state(subject->optimizer, image);
    return status;
}
