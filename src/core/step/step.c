#include "core/step/step.h"

#include <inttypes.h>
#include <limits.h>

#include "base/check.h"
#include "core/optimizer_private.h"
#include "core/state/formats.h"
#include "core/step/each_tensor.h"
#include "core/step/ema_step.h"
#include "core/step/held.h"
#include "core/step/work.h"

SHARED optim_status check_input_overlap(const optim_optimizer *opt, const char *field,
                                        const void *memory, size_t bytes) {
    if (!memory)
        return OPTIM_OK;
    TRY(check_argument_overlap(TENSORS_OF(opt), &opt->written, field, memory, bytes));
    return opt->work.settings.zero_grad
               ? check_argument_overlap(TENSORS_OF(opt), &opt->zeroed, field, memory, bytes)
               : OPTIM_OK;
}

/* A step reads these while it writes, and each thread of a GPU must find the same values. */
static optim_status check_inputs(const optim_optimizer *opt, const optim_measurement *measurement) {
    const struct step_settings *options = &opt->options;
    TRY(check_input_overlap(opt, "skip", options->skip, sizeof *options->skip));
    TRY(check_input_overlap(opt, "loss_scale", options->loss_scale, sizeof *options->loss_scale));
    TRY(check_input_overlap(opt, "grad_multiplier", options->grad_multiplier, sizeof(double)));
    return check_input_overlap(opt, "measurement", measurement, sizeof *measurement);
}

static optim_status refuse_without_measurement(const optim_optimizer *opt) {
    if (!needs_measurement(&opt->work.settings))
        return OPTIM_OK;
    const char *asker = opt->options.check_finite ? "check_finite" : "max_grad_norm";
    return FAIL(OPTIM_ERROR_UNSUPPORTED,
                "%s needs a measurement of all gradients, and this call has none",
                opt->manages_scale ? "a managed loss scale" : asker);
}

/* Makes these tensors the work list, and checks what the call will read. */
static optim_status list_and_check(optim_optimizer *opt, const int64_t *ids, int64_t id_count,
                                   const optim_measurement *measurement) {
    if (measurement)
        TRY(check_scalar(opt->view.device, "measurement", measurement, sizeof(double)));
    TRY(check_intact(opt));
    TRY(list_work(opt, ids, id_count));
    if (opt->totals.grad_sums > 0)
        TRY(check_sums(opt, id_count == OPTIM_ALL_TENSORS));
    opt->work.settings.tensor_count = items_in(&opt->work);
    TRY(check_inputs(opt, measurement));
    return prepare_each_tensor(opt);
}

/* -- Each call first does all that can fail on this rank alone. A sharded optimizer goes on to
 * src/dist even after a failure, since the other ranks must learn of it. */

optim_status prepare_step(optim_optimizer *opt) {
    TRY(join_additions(opt));
    optim_status own = list_all_work(opt);
    if (own == OPTIM_OK)
        own = prepare_each_tensor(opt);
    return is_sharded(&opt->ranks) ? opt->ranks.ops->prepare(opt->ranks.sharder, own) : own;
}

static optim_status begin_measuring(optim_optimizer *opt, const int64_t *ids, int64_t id_count,
                                    const optim_measurement *measurement) {
    REQUIRE(measurement);
    TRY(list_and_check(opt, ids, id_count, measurement));
    return begin_work(opt, &opt->work);
}

static optim_status measure(optim_optimizer *opt, bool add, optim_measurement *measurement) {
    TRY(measure_work(opt, &opt->work, add, measurement));
    note_measured(opt);
    return OPTIM_OK;
}

optim_status measure_gradients(optim_optimizer *opt, const int64_t *ids, int64_t id_count, bool add,
                               optim_measurement *measurement) {
    const struct call call = {.kind = MEASURING, .ids = ids, .id_count = id_count};
    const optim_status own = begin_measuring(opt, ids, id_count, measurement);
    if (is_sharded(&opt->ranks))
        return opt->ranks.ops->measure(opt->ranks.sharder, &call, add, measurement, own);
    TRY(own);
    return measure(opt, add, measurement);
}

static optim_status begin_update(optim_optimizer *opt, const struct call *call) {
    TRY(list_and_check(opt, call->ids, call->id_count, call->given));
    if (call->given)
        TRY(check_measured(opt));
    TRY(begin_work(opt, &opt->work));
    return before_updates(opt);
}

static optim_status end_step(optim_optimizer *opt) {
    TRY(end_ema_step(opt));
    opt->step_has_ended = true;
    return OPTIM_OK;
}

/* Measures first, if the settings need a measurement and the caller has given none. */
static optim_status update(optim_optimizer *opt, const struct call *call, optim_status own) {
    optim_measurement *measured = NULL;
    if (own == OPTIM_OK)
        own = begin_update(opt, call);
    if (own == OPTIM_OK && !call->given &&
        (needs_measurement(&opt->work.settings) || needs_each_norm(opt)))
        measured = &control_of(&opt->view)->measurement;

    if (is_sharded(&opt->ranks)) {
        TRY(opt->ranks.ops->update(opt->ranks.sharder, call, measured, own));
    } else {
        TRY(own);
        TRY(measured ? measure(opt, false, measured) : OPTIM_OK);
        TRY(apply_work(opt, &opt->work, measured ? measured : call->given));
    }

    opt->awaits_finish = true;
    note_updated(opt);
    if (opt->totals.grad_sums > 0)
        end_sums(opt);
    TRY(after_updates(opt));
    return call->id_count == OPTIM_ALL_TENSORS ? end_step(opt) : OPTIM_OK;
}

optim_status apply_gradients(optim_optimizer *opt, const int64_t *ids, int64_t id_count,
                             const optim_measurement *measurement) {
    const struct call call = {
        .kind = APPLYING, .ids = ids, .id_count = id_count, .given = measurement};
    return update(opt, &call, measurement ? OPTIM_OK : refuse_without_measurement(opt));
}

static optim_status update_loss_scale(optim_optimizer *opt) {
    if (!opt->manages_scale)
        return OPTIM_OK;
    if (!opt->awaits_finish)
        return FAIL(OPTIM_ERROR_INVALID, "there has been no optim_apply since the last step ended");
    TRY(opt->view.device->backend->finish(&opt->view, &opt->scaling));
    opt->awaits_finish = false;
    return OPTIM_OK;
}

optim_status finish_step(optim_optimizer *opt) {
    TRY(check_intact(opt));
    /* What can fail comes before the scale changes. */
    TRY(opt->ema_step.is_open ? update_tables(opt) : OPTIM_OK);
    TRY(update_loss_scale(opt));
    return end_step(opt);
}

optim_status take_step(optim_optimizer *opt) {
    static const struct call call = {.kind = STEPPING, .id_count = OPTIM_ALL_TENSORS};
    TRY(update(opt, &call, OPTIM_OK));
    return update_loss_scale(opt);
}

optim_status get_report(const optim_optimizer *opt, optim_report *report) {
    struct control control;
    TRY(device_copy(opt->view.device, &control, control_of(&opt->view), sizeof control));
    if (is_sharded(&opt->ranks))
        TRY(opt->ranks.ops->check_exchanges(opt->ranks.sharder));
    const struct decision decision = control.decision;
    *report = (optim_report){OPTIM_REPORT_INIT,
                             .grad_norm = decision.grad_norm,
                             .clip = decision.clip,
                             .loss_scale = decision.next_loss_scale,
                             .skip_reasons = decision.skip_reasons,
                             .skipped = decision.skip_reasons != 0,
                             .tensors_clipped = (int64_t)control.tensors_clipped,
                             .tensors_skipped = (int64_t)control.tensors_skipped};
    if (!report->skipped)
        report->tensors_updated = (int64_t)decision.tensor_count - control.newly_skipped;
    return OPTIM_OK;
}

/* -- A linear layer, whose gradient the backend makes as it goes. */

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
    if (holds_grad(tensor))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "it has a grad_sum_format, but optim_apply_linear updates it at once");
    if (host->gradient.dense)
        return FAIL(OPTIM_ERROR_INVALID, "it has a gradient, so optim_step would step it again");
    REQUIRE(linear->sgemm);
    TRY(check_count("batch", linear->batch, INT_MAX));
    TRY(check_features(tensor, host, linear));
    TRY(check_matrix(opt, "inputs", linear->inputs, linear->batch * linear->in_features));
    return check_matrix(opt, "output_grads", linear->output_grads,
                        linear->batch * linear->out_features);
}

optim_status apply_linear(optim_optimizer *opt, int32_t slot, const optim_linear *linear) {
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
