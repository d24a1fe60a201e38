/* Stepping a linear layer from its inputs and output gradients, with OpenBLAS. */
#include <cblas.h>

#include "support/random.h"
#include "support/scenario.h"

/* Small integers, so that every order of summing gives the same gradient. */
static const float *random_matrix(int64_t count, uint64_t *seed) {
    float *matrix = make_scratch((size_t)count * sizeof *matrix);
    for (int64_t i = 0; i < count; i++)
        matrix[i] = (float)(random_below(seed, 9) - 4);
    return matrix;
}

static optim_linear random_layer(int64_t batch, int64_t in, int64_t out, uint64_t *seed) {
    optim_linear layer = {OPTIM_LINEAR_INIT, .sgemm = cblas_sgemm, .batch = batch,
                          .in_features = in, .out_features = out};
    layer.inputs = random_matrix(batch * in, seed);
    layer.output_grads = random_matrix(batch * out, seed);
    return layer;
}

static void put_weight_gradient(const optim_tensor *tensor, const optim_linear *layer) {
    const int64_t in = layer->in_features, out = layer->out_features;
    double *grad = make_scratch((size_t)(in * out) * sizeof *grad);
    for (int64_t sample = 0; sample < layer->batch; sample++)
        for (int64_t o = 0; o < out; o++)
            for (int64_t i = 0; i < in; i++)
                grad[layer->weights_in_by_out ? i * out + o : o * in + i] +=
                    (double)(layer->output_grads[sample * out + o] *
                             layer->inputs[sample * in + i]);
    put(tensor, G, grad);
}

static optim_optimizer *plan_of(const optim_tensor *tensor, optim_config config, int32_t threads) {
    optim_context *context =
        make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads});
    optim_optimizer *plan = NULL;
    OK(optim_plan_create(context, &config, 1, tensor, 1, &plan));
    optim_context_destroy(context);
    return plan;
}

Test(linear, gives_the_bits_of_a_step_on_the_whole_gradient) {
    static const int64_t shapes[][3] = {{1, 1, 1},      {5, 17, 3},  {8, 2100, 131}, {3, 131, 2100},
                                        {32, 784, 256}, {0, 40, 30}, {4, 0, 5}};
    static const optim_dtype dtypes[] = {OPTIM_F32, OPTIM_BF16, OPTIM_F16};
    for (int round = 0; round < 2 * LENGTH(shapes); round++) {
        const int64_t *shape = shapes[round / 2];
        uint64_t seed = (uint64_t)round;
        const optim_config config = random_config(&seed);
        const optim_step_options options = OPTIONS(.loss_scale = &(float){8}, .zero_grad = true);
        optim_tensor fused = TENSOR(shape[1] * shape[2], dtypes[round % 3]);
        optim_tensor whole = TENSOR(fused.count, fused.dtype, .grad_dtype = OPTIM_F32);
        fused.grad = NULL;
        optim_optimizer *plans[] = {plan_of(&fused, config, 1 + round % 3),
                                    plan_of(&whole, config, 1)};
        OK(optim_set_step_options(plans[0], &options));
        OK(optim_set_step_options(plans[1], &options));
        for (int step = 0; step < 2; step++) {
            optim_linear layer = random_layer(shape[0], shape[1], shape[2], &seed);
            layer.weights_in_by_out = round % 2;
            put_weight_gradient(&whole, &layer);
            OK(optim_apply_linear(plans[0], 0, &layer));
            OK(optim_step(plans[1]));
        }
        set_scene("round %d", round);
        whole.grad = NULL;
        EXPECT(digest(&fused, 1) == digest(&whole, 1) && steps_of(&fused) == 2);
        OK(optim_destroy(plans[0]));
        OK(optim_destroy(plans[1]));
        release_buffers();
    }
}

#define REFUSED_LAYER(change, status, words)                                                       \
    (layer = good, (change), REFUSED(optim_apply_linear(plan, 0, &layer), (status), (words)))

Test(linear, honours_skip_and_frozen_and_refuses_what_it_cannot_do) {
    uint64_t seed = 1;
    const optim_linear good = random_layer(2, 3, 4, &seed);
    optim_linear layer;
    optim_tensor tensor = TENSOR(12);
    tensor.shape = (int64_t[]){4, 3};
    tensor.dims = 2;
    optim_optimizer *plan = plan_of(&tensor, base_config(), 1);
    const uint64_t before = digest(&tensor, 1);
    REFUSED(optim_apply_linear(plan, 0, &good), OPTIM_ERROR_INVALID, "has a gradient");
    OK(optim_set_grad(plan, 0, NULL));
    REFUSED_LAYER(layer.sgemm = NULL, OPTIM_ERROR_INVALID, "sgemm is NULL");
    REFUSED_LAYER(layer.inputs = NULL, OPTIM_ERROR_INVALID, "inputs is NULL");
    REFUSED_LAYER(layer.in_features = 4, OPTIM_ERROR_INVALID, "is 16, but count is 12");
    REFUSED_LAYER(layer.weights_in_by_out = true, OPTIM_ERROR_INVALID, "shape has 4 rows");
    REFUSED_LAYER(layer.batch = INT64_C(1) << 31, OPTIM_ERROR_INVALID, "batch is 2147483648");
    REFUSED_LAYER(layer.output_grads = tensor.data, OPTIM_ERROR_OVERLAP, "output_grads overlaps");
    OK(optim_set_step_options(plan, &OPTIONS(.max_grad_norm = 1)));
    REFUSED(optim_apply_linear(plan, 0, &good), OPTIM_ERROR_UNSUPPORTED, "max_grad_norm needs");

    OK(optim_set_step_options(plan, &OPTIONS(.skip = &(int32_t){1})));
    OK(optim_apply_linear(plan, 0, &good));
    OK(optim_set_step_options(plan, NULL));
    OK(optim_set_frozen(plan, 0, true));
    OK(optim_apply_linear(plan, 0, &good));
    EXPECT(digest(&tensor, 1) == before);

    tensor = without_state(TENSOR(12, OPTIM_F64));
    OK(optim_add(plan, &tensor, NULL));
    REFUSED(optim_apply_linear(plan, 1, &good), OPTIM_ERROR_UNSUPPORTED, "f64");
    OK(optim_destroy(plan));
    release_buffers();
}
