#include "core/step/linear.h"

#include <inttypes.h>
#include <limits.h>

#include "base/check.h"
#include "core/optimizer_private.h"
#include "core/state/formats.h"
#include "core/step/ema_step.h"
#include "core/step/step.h"

static optim_status check_matrix(const optim_optimizer *opt, const char *field, const float *matrix,
                                 int64_t count) {
    TRY(check_buffer(field, matrix, count, sizeof *matrix));
    TRY(check_pointer(opt->view.device, field, matrix, count));
    return check_argument_overlap(TENSORS_OF(opt), &opt->written, field, matrix,
                                  (size_t)count * sizeof *matrix);
}

static optim_status check_features(const struct device_tensor *tensor,
                                   const struct host_tensor *host, const optim_linear *linear) {
    TRY(check_count("in_features", linear->in_features, INT_MAX));
    TRY(check_count("out_features", linear->out_features, INT_MAX));
    if (linear->in_features * linear->out_features != tensor->count)
        return FAIL(OPTIM_ERROR_INVALID,
                    "in_features * out_features is %" PRId64 ", but count is %" PRId64,
                    linear->in_features * linear->out_features, tensor->count);
    const int64_t rows = linear->weights_in_by_out ? linear->in_features : linear->out_features;
    if (host->dims == 2 && host->shape[0] != rows)
        return FAIL(OPTIM_ERROR_INVALID,
                    "its shape has %" PRId64 " rows, but weights_in_by_out makes that %" PRId64,
                    host->shape[0], rows);
    return linear->weights_in_by_out
               ? check_whole_blocks("out_features", linear->out_features, tensor->layout)
               : check_whole_blocks("in_features", linear->in_features, tensor->layout);
}

static optim_status check_layer(const optim_optimizer *opt, int32_t slot,
                                const optim_linear *linear) {
    const struct device_tensor *tensor = &opt->view.tensors[slot];
    const struct host_tensor *host = &opt->host_tensors[slot];
    if (tensor->layout.weights == OPTIM_F64 || tensor->sparsity != OPTIM_DENSE)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "optim_apply_linear cannot step %s tensor",
                    tensor->sparsity ? "a sparse" : "an f64");
    if (is_clipped_alone(&opt->view, slot))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "its group clips each tensor, but optim_apply_linear measures nothing");
    if (host->gradient.dense)
        return FAIL(OPTIM_ERROR_INVALID, "it has a gradient, so optim_step would step it again");
    REQUIRE(linear->sgemm);
    TRY(check_count("batch", linear->batch, INT_MAX));
    TRY(check_features(tensor, host, linear));
    TRY(check_matrix(opt, "inputs", linear->inputs, linear->batch * linear->in_features));
    return check_matrix(opt, "output_grads", linear->output_grads,
                        linear->batch * linear->out_features);
}

optim_status step_linear(optim_optimizer *opt, int32_t slot, const optim_linear *linear) {
    const struct backend *backend = opt->view.device->backend;
    if (!backend->apply_linear)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "optim_apply_linear needs a CPU context");
    if (is_sharded(&opt->ranks))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "optim_apply_linear makes no gradient that a sharded optimizer could average");
    TRY(check_intact(opt));
    TRY(refuse_without_measurement(opt));
    TRY(update_tables(opt));
    TRY(about_tensor(opt, slot, check_layer(opt, slot, linear)));
    if (opt->host_tensors[slot].frozen)
        return OPTIM_OK;
    TRY(before_update_of(opt, slot));
    opt->work.settings.tensor_count = 1;
    TRY(backend->apply_linear(&opt->view, &opt->work.settings, slot, linear));
    after_update_of(opt, slot);
    return OPTIM_OK;
}
