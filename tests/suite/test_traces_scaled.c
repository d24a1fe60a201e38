/* Parity with GradScaler, clip_grad_norm_ and AdamW. See tests/traces/torch_scaled.py. */
#include "support/parity.h"

enum { FIRST_SCALE, GROWTH, BACKOFF, INTERVAL }; /* the elements of `scaler` */
enum { MOST_STEPS = 128 };

/* The optimizer manages the loss scale. A kernel has none to manage, so it is given the trace's. */
struct scaler {
    struct table skipped, next_scale, f64_norm, f32_norm;
    optim_step_options options;
    optim_loss_scaling scaling;
    float *given_scale;

    /* Of the steps that were not skipped. */
    int norm_count;
    double norms[MOST_STEPS], f64_norms[MOST_STEPS], f32_norms[MOST_STEPS];
};

static struct scaler *add_scaler(struct replay *r) {
    const double *settings = trace_table(&r->trace, "notes/scaler").values;
    struct scaler *s = make_scratch(sizeof *s);
    s->skipped = trace_table(&r->trace, "notes/f64.skipped");
    s->next_scale = trace_table(&r->trace, "notes/f64.next_scale");
    s->f64_norm = trace_table(&r->trace, "notes/f64.norm");
    s->f32_norm = trace_table(&r->trace, "notes/f32.norm");
    EXPECT(s->skipped.rows <= MOST_STEPS);

    s->options = OPTIONS(.max_grad_norm = trace_table(&r->trace, "max_grad_norm").values[0]);
    r->trial.options = &s->options;
    if (r->trial.route == FUSED) {
        s->given_scale = make_copy(&(float){(float)settings[FIRST_SCALE]}, sizeof(float));
        s->options.loss_scale = s->given_scale;
        s->options.check_finite = true;
        return s;
    }
    s->scaling = (optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS;
    s->scaling.scale = settings[FIRST_SCALE];
    s->scaling.growth_factor = settings[GROWTH];
    s->scaling.backoff_factor = settings[BACKOFF];
    s->scaling.growth_interval = (int64_t)settings[INTERVAL];
    r->trial.scaling = &s->scaling;
    return s;
}

static void follow_report(struct scaler *s, const optim_report *report, int step) {
    const double next_scale = s->next_scale.values[step];
    if (s->given_scale)
        to_device(s->given_scale, &(float){(float)next_scale}, sizeof(float));
    else
        NEAR(report->loss_scale, next_scale, 0);

    EXPECT(report->skipped == (s->skipped.values[step] != 0));
    if (report->skipped) {
        EXPECT(report->skip_reasons == OPTIM_SKIP_OVERFLOW && !isfinite(report->grad_norm));
        return;
    }
    s->norms[s->norm_count] = report->grad_norm;
    s->f64_norms[s->norm_count] = s->f64_norm.values[step];
    s->f32_norms[s->norm_count++] = s->f32_norm.values[step];
}

static void expect_visible_weights(const struct replay *r, int point) {
    const double *wanted = row_of(trace_table(&r->trace, "notes/f64.rounded"), point);
    for (int id = 0; id < r->trial.tensor_count; id++)
        for (int64_t i = 0; i < r->tensors[id].count; i++)
            NEAR(at(&r->tensors[id], P, i), *wanted++, 0);
}

static void expect_parity(const char *name, optim_dtype dtype) {
    const struct framework pytorch = {name, .cases = 1, .is_judged_end_to_end = true};
    EACH_ROUTE_FROM (FUSED) {
        struct replay *r = begin_replay(pytorch, dtype, route, 0);
        struct scaler *s = add_scaler(r);
        for (int step = 0; r->point < r->checkpoints.rows; step++) {
            set_scene("%s, step %d", route_name(route), step + 1);
            if (replay_step(r) && r->tensors[0].master)
                expect_visible_weights(r, r->point - 1);
            follow_report(s, &r->trial.report, step);
        }
        NEAR(parity_error(dtype, s->norms, s->f64_norms, s->f32_norms, s->norm_count), 0,
             parity_bound(dtype));
        expect_parity_of(r);
    }
}

Test(scaled_traces, f64_matches_pytorch) {
    expect_parity("torch_scaled_f32", OPTIM_F64);
}

Test(scaled_traces, f32_is_within_twice_the_error_of_pytorch) {
    expect_parity("torch_scaled_f32", OPTIM_F32);
}

Test(scaled_traces, bf16_with_a_master_is_within_twice_the_error_of_pytorch) {
    expect_parity("torch_scaled_bf16", OPTIM_BF16);
}

Test(scaled_traces, f16_with_a_master_is_within_twice_the_error_of_pytorch) {
    expect_parity("torch_scaled_f16", OPTIM_F16);
}
