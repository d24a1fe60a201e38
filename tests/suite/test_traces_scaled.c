/* Parity with GradScaler, clip_grad_norm_ and AdamW. See tests/traces/torch_scaled.py. */
#include "support/numbers.h"
#include "support/parity.h"
#include "support/routes.h"

enum { FIRST_SCALE, GROWTH, BACKOFF, INTERVAL }; /* the elements of `scaler` */
enum { MOST_TENSORS = 8, MOST_ELEMENTS = 128, MOST_STEPS = 128 };

/* The optimizer manages the loss scale. A kernel has none to manage, so it is given the trace's. */
struct replay {
    struct trace trace;
    struct recorded_case recorded;
    struct table grads[MOST_TENSORS], skipped, next_scale, f64_norm, f32_norm;
    int elements; /* of all tensors */
    optim_config config;
    optim_tensor tensors[MOST_TENSORS];
    optim_step_options options;
    optim_loss_scaling scaling;
    float *given_scale;
    struct trial trial;

    /* Of the steps that were not skipped. */
    int norm_count;
    double norms[MOST_STEPS], f64_norms[MOST_STEPS], f32_norms[MOST_STEPS];
};

static void get_end_to_end(const struct replay *r, enum part part, double *values) {
    for (int id = 0; id < r->trial.tensor_count; values += r->tensors[id++].count)
        get(&r->tensors[id], part, values);
}

static void set_up_scaling(struct replay *r) {
    const double *scaler = trace_table(&r->trace, "notes/scaler").values;
    r->options = OPTIONS(.max_grad_norm = trace_table(&r->trace, "max_grad_norm").values[0]);
    r->trial.options = &r->options;
    if (r->trial.route == FUSED) {
        r->given_scale = make_copy(&(float){(float)scaler[FIRST_SCALE]}, sizeof(float));
        r->options.loss_scale = r->given_scale;
        r->options.check_finite = true;
        return;
    }
    r->scaling = (optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS;
    r->scaling.scale = scaler[FIRST_SCALE];
    r->scaling.growth_factor = scaler[GROWTH];
    r->scaling.backoff_factor = scaler[BACKOFF];
    r->scaling.growth_interval = (int64_t)scaler[INTERVAL];
    r->trial.scaling = &r->scaling;
}

static struct replay *begin_replay(const char *name, optim_dtype dtype, enum route route) {
    struct replay *r = make_scratch(sizeof *r);
    r->trace = read_trace(name);
    r->recorded = read_case(&r->trace, 0);
    r->skipped = trace_table(&r->trace, "notes/f64.skipped");
    r->next_scale = trace_table(&r->trace, "notes/f64.next_scale");
    r->f64_norm = trace_table(&r->trace, "notes/f64.norm");
    r->f32_norm = trace_table(&r->trace, "notes/f32.norm");

    const int tensors = traced_tensors(&r->trace);
    const optim_master master = width_of(dtype) == 2 ? OPTIM_MASTER_F32 : OPTIM_MASTER_DEFAULT;
    EXPECT(tensors <= MOST_TENSORS && r->skipped.rows <= MOST_STEPS);
    for (int id = 0; id < tensors; id++) {
        r->grads[id] = trace_table(&r->trace, "tensor%d/grad", id);
        r->tensors[id] = TENSOR(r->grads[id].columns, .dtype = dtype, .master_format = master);
        put(&r->tensors[id], P, trace_table(&r->trace, "tensor%d/start", id).values);
        r->elements += r->grads[id].columns;
    }
    EXPECT(r->elements <= MOST_ELEMENTS);
    r->trial = begin_trial(route, &r->config, 1, r->tensors, tensors);
    set_up_scaling(r);
    return r;
}

static void replay_step(struct replay *r, int step) {
    set_scene("%s, step %d", route_name(r->trial.route), step + 1);
    r->config = recorded_config(&r->recorded, step);
    for (int id = 0; id < r->trial.tensor_count; id++)
        put(&r->tensors[id], G, row_of(r->grads[id], step));
    take_steps(&r->trial, 1);

    const optim_report *report = &r->trial.report;
    const double next_scale = r->next_scale.values[step];
    if (r->given_scale)
        to_device(r->given_scale, &(float){(float)next_scale}, sizeof(float));
    else
        NEAR(report->loss_scale, next_scale, 0);

    EXPECT(report->skipped == (r->skipped.values[step] != 0));
    if (report->skipped) {
        EXPECT(report->skip_reasons == OPTIM_SKIP_OVERFLOW && !isfinite(report->grad_norm));
        return;
    }
    r->norms[r->norm_count] = report->grad_norm;
    r->f64_norms[r->norm_count] = r->f64_norm.values[step];
    r->f32_norms[r->norm_count++] = r->f32_norm.values[step];
}

static void expect_checkpoint(const struct replay *r, int point) {
    const optim_dtype dtype = r->tensors[0].dtype;
    const bool has_master = r->tensors[0].master != NULL;
    double values[MOST_ELEMENTS] = {0};
    EACH_RECORDED_PART (r->config.amsgrad) {
        set_scene("%s, %s at checkpoint %d", route_name(r->trial.route), part_name(part), point);
        get_end_to_end(r, part == P && has_master ? W : part, values);
        NEAR(checkpoint_error(&r->trace, 0, part, point, dtype, values, 0, r->elements), 0,
             parity_bound(dtype));
    }
    if (!has_master)
        return;
    set_scene("%s, visible weights at checkpoint %d", route_name(r->trial.route), point);
    const double *visible = row_of(trace_table(&r->trace, "notes/f64.rounded"), point);
    get_end_to_end(r, P, values);
    for (int i = 0; i < r->elements; i++)
        NEAR(values[i], visible[i], 0);
}

static void expect_parity(const char *name, optim_dtype dtype) {
    EACH_ROUTE_FROM (FUSED) {
        struct replay *r = begin_replay(name, dtype, route);
        const struct table checkpoints = trace_table(&r->trace, "checkpoints");
        for (int point = 0, step = 0; point < checkpoints.rows; point++) {
            for (; step < checkpoints.values[point]; step++)
                replay_step(r, step);
            expect_checkpoint(r, point);
        }
        set_scene("%s, norms", route_name(route));
        NEAR(parity_error(dtype, r->norms, r->f64_norms, r->f32_norms, r->norm_count), 0,
             parity_bound(dtype));
        end_trial(&r->trial);
        release_buffers();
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
