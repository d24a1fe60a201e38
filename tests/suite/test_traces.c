/* Parity with other frameworks. tests/traces/dense_inputs.py describes the traces. */
#include "support/parity.h"
#include "support/routes.h"

enum { MOST_CASES = 16, MOST_SCALES = 4, MOST_TENSORS = 64, MOST_ELEMENTS = 64 };

/* Each case is a group, with a tensor for each gradient scale, and all go in one list. */
struct replay {
    struct trace trace;
    struct table checkpoints, grads[MOST_SCALES];
    struct recorded_case cases[MOST_CASES]; /* by group */
    int first_case, scales;
    optim_config configs[MOST_CASES];
    optim_tensor tensors[MOST_TENSORS];
    struct trial trial;
};

/* The largest error of a replay, and where it was. */
struct worst {
    double error;
    int case_index, scale, step;
    enum part part;
};

typedef void (*change)(optim_config *config);

/* Takes the cases from `first_case` on. */
static struct replay *begin_replay(const char *name, optim_dtype dtype, enum route route,
                                   int first_case) {
    struct replay *r = make_scratch(sizeof *r);
    r->trace = read_trace(name);
    r->checkpoints = trace_table(&r->trace, "checkpoints");
    r->first_case = first_case;

    const int scales = r->scales = traced_tensors(&r->trace);
    const int groups = traced_cases(&r->trace) - first_case;
    EXPECT(groups > 0 && groups <= MOST_CASES && scales <= MOST_SCALES);
    for (int group = 0; group < groups; group++)
        r->cases[group] = read_case(&r->trace, first_case + group);
    for (int scale = 0; scale < scales; scale++)
        r->grads[scale] = trace_table(&r->trace, "tensor%d/grad", scale);
    for (int i = 0; i < groups * scales; i++) {
        const struct table start = trace_table(&r->trace, "tensor%d/start", i % scales);
        EXPECT(start.rows <= MOST_ELEMENTS && start.rows == r->grads[i % scales].columns);
        r->tensors[i] = TENSOR(start.rows, .dtype = dtype, .group = i / scales);
        r->tensors[i].grad = r->tensors[i % scales].grad; /* shared, to spare copies */
        put(&r->tensors[i], P, start.values);
    }
    r->trial = begin_trial(route, r->configs, groups, r->tensors, groups * scales);
    return r;
}

static void replay_step(struct replay *r, int step, change adjust) {
    for (int group = 0; group < r->trial.config_count; group++) {
        r->configs[group] = recorded_config(&r->cases[group], step);
        if (adjust)
            adjust(&r->configs[group]);
    }
    for (int scale = 0; scale < r->scales; scale++)
        put(&r->tensors[scale], G, row_of(r->grads[scale], step));
    take_steps(&r->trial, 1);
}

static struct worst measure(const struct replay *r, int id, enum part part, int point) {
    const optim_tensor *tensor = &r->tensors[id];
    const int count = (int)tensor->count;
    struct worst found = {.case_index = r->first_case + tensor->group,
                          .scale = id % r->scales,
                          .step = (int)r->checkpoints.values[point],
                          .part = part};
    double values[MOST_ELEMENTS];
    get(tensor, part, values);
    found.error = checkpoint_error(&r->trace, found.case_index, part, point, tensor->dtype, values,
                                   found.scale, count);
    return found;
}

/* Runs up to the last checkpoint, or to the first at which an error is over `bound`. */
static struct worst finish_replay(struct replay *r, double bound, change adjust) {
    struct worst worst = {0};
    for (int point = 0, step = 0; point < r->checkpoints.rows && worst.error <= bound; point++) {
        for (; step < r->checkpoints.values[point]; step++)
            replay_step(r, step, adjust);
        for (int id = 0; id < r->trial.tensor_count; id++) {
            EACH_RECORDED_PART (r->cases[r->tensors[id].group].amsgrad) {
                const struct worst found = measure(r, id, part, point);
                worst = found.error > worst.error ? found : worst;
            }
        }
    }
    end_trial(&r->trial);
    release_buffers();
    return worst;
}

/* The last case has every option on. */
static void expect_parity(const char *name, optim_dtype dtype, int last_case) {
    EACH_ROUTE () {
        /* A call for each tensor is slow on an emulated device. */
        struct replay *r = begin_replay(name, dtype, route, route == DENSE ? last_case : 0);
        EXPECT(traced_cases(&r->trace) == last_case + 1);
        const struct worst worst = finish_replay(r, parity_bound(dtype), NULL);
        set_scene("%s, case %d, scale %d, %s after %d steps", route_name(route), worst.case_index,
                  worst.scale, part_name(worst.part), worst.step);
        NEAR(worst.error, 0, parity_bound(dtype));
    }
}

enum { LAST_TORCH_CASE = 15, LAST_PADDLE_CASE = 7, LAST_PADDLE_LIST_CASE = 3 };

Test(traces, f64_matches_pytorch) {
    expect_parity("torch_dense", OPTIM_F64, LAST_TORCH_CASE);
}

Test(traces, f64_matches_paddle) {
    expect_parity("paddle_dense", OPTIM_F64, LAST_PADDLE_CASE);
}

Test(traces, f32_is_within_twice_the_error_of_pytorch) {
    expect_parity("torch_dense", OPTIM_F32, LAST_TORCH_CASE);
}

Test(traces, f64_matches_paddles_merged_and_fused_adam) {
    expect_parity("paddle_merged", OPTIM_F64, LAST_PADDLE_LIST_CASE);
    expect_parity("paddle_fused", OPTIM_F64, LAST_PADDLE_LIST_CASE);
}

Test(traces, f32_is_within_twice_the_error_of_paddles_merged_adam) {
    expect_parity("paddle_merged", OPTIM_F32, LAST_PADDLE_LIST_CASE);
}

Test(traces, f32_is_within_twice_the_error_of_paddles_fused_adam) {
    expect_parity("paddle_fused", OPTIM_F32, LAST_PADDLE_LIST_CASE);
}

static void add_eps_first(optim_config *config) {
    config->eps_before_correction = true;
}

static double f64_error(const char *name, change adjust) {
    return finish_replay(begin_replay(name, OPTIM_F64, MULTI, 0), INFINITY, adjust).error;
}

Test(traces, f64_matches_keras_if_eps_comes_before_the_correction) {
    NEAR(f64_error("keras_dense", add_eps_first), 0, parity_bound(OPTIM_F64));
    EXPECT(f64_error("keras_dense", NULL) > 1e-3);
}

Test(traces, f64_matches_optax) {
    NEAR(f64_error("optax_dense", NULL), 0, parity_bound(OPTIM_F64));
}

static void couple_decay(optim_config *config) {
    config->decoupled_decay = false;
}

static void drop_amsgrad(optim_config *config) {
    config->amsgrad = false;
}

static void round_beta2_to_f32(optim_config *config) {
    config->beta2 = (double)(float)config->beta2;
}

Test(traces, a_wrong_rule_is_rejected) {
    const change mistakes[] = {add_eps_first, couple_decay, drop_amsgrad, round_beta2_to_f32};
    EACH_PRECISION () {
        for (int i = 0; i < LENGTH(mistakes); i++) {
            set_scene("dtype %d, mistake %d", dtype, i);
            struct replay *r = begin_replay("torch_dense", dtype, MULTI, LAST_TORCH_CASE);
            EXPECT(finish_replay(r, parity_bound(dtype), mistakes[i]).error > parity_bound(dtype));
        }
    }
}

Test(traces, a_nan_is_rejected) {
    EACH_PRECISION () {
        struct replay *r = begin_replay("torch_dense", dtype, MULTI, LAST_TORCH_CASE);
        put_at(&r->tensors[0], P, 0, (double)NAN);
        EXPECT(finish_replay(r, parity_bound(dtype), NULL).error > parity_bound(dtype));
    }
}
