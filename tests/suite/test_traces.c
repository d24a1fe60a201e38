/* Parity with PyTorch and Paddle. tests/traces/dense_inputs.py describes the traces. */
#include "support/routes.h"
#include "support/trace.h"

enum { LR, BETA1, BETA2, EPS, DECAY };         /* the columns of `schedule` */
enum { DECOUPLED, AMSGRAD, DECAYS, MAXIMIZE }; /* the columns of `cases` */
enum { MOST_CASES = 16, MOST_TENSORS = 64, MOST_ELEMENTS = 64 };

/* Of the relative error of any one element. */
static const double F64_BOUND = 1e-12;

/* Of a buffer's distance from the f64 trace, over that of the framework's own f32 run. */
static const double F32_BOUND = 2;

static const char *const PART_NAMES[PARTS] = {"p", "g", "m", "v", "vmax"};

/* Each case is a group, with a tensor for each gradient scale, and all go in one list. */
struct replay {
    struct trace trace;
    struct table schedule, cases, checkpoints, grad, grad_scale;
    int first_case;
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

typedef void (*mistake)(optim_config *config);

/* Takes the cases from `first_case` on. */
static struct replay *begin_replay(const char *name, optim_dtype dtype, enum route route,
                                   int first_case) {
    struct replay *r = make_scratch(sizeof *r);
    r->trace = read_trace(name);
    r->schedule = trace_table(&r->trace, "schedule");
    r->cases = trace_table(&r->trace, "cases");
    r->checkpoints = trace_table(&r->trace, "checkpoints");
    r->grad = trace_table(&r->trace, "grad");
    r->grad_scale = trace_table(&r->trace, "grad_scale");
    r->first_case = first_case;

    const struct table start = trace_table(&r->trace, "start");
    const int scales = r->grad_scale.rows, groups = r->cases.rows - first_case;
    EXPECT(groups > 0 && groups <= MOST_CASES && groups * scales <= MOST_TENSORS);
    EXPECT(start.columns <= MOST_ELEMENTS && start.columns == r->grad.columns);
    for (int i = 0; i < groups * scales; i++) {
        r->tensors[i] = TENSOR(start.columns, .dtype = dtype, .group = i / scales);
        r->tensors[i].grad = r->tensors[i % scales].grad; /* shared, to spare copies */
        put(&r->tensors[i], P, row_of(start, i % scales));
    }
    r->trial = begin_trial(route, r->configs, groups, r->tensors, groups * scales);
    return r;
}

static optim_config config_of(const double *hyper, const double *flags) {
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = hyper[LR];
    config.beta1 = hyper[BETA1];
    config.beta2 = hyper[BETA2];
    config.eps = hyper[EPS];
    config.weight_decay = flags[DECAYS] != 0 ? hyper[DECAY] : 0;
    config.decoupled_decay = flags[DECOUPLED] != 0;
    config.amsgrad = flags[AMSGRAD] != 0;
    config.maximize = flags[MAXIMIZE] != 0;
    return config;
}

static void replay_step(struct replay *r, int step, mistake spoil) {
    for (int group = 0; group < r->trial.config_count; group++) {
        r->configs[group] =
            config_of(row_of(r->schedule, step), row_of(r->cases, r->first_case + group));
        if (spoil)
            spoil(&r->configs[group]);
    }
    for (int scale = 0; scale < r->grad_scale.rows; scale++) {
        double grad[MOST_ELEMENTS];
        for (int i = 0; i < r->grad.columns; i++)
            grad[i] = row_of(r->grad, step)[i] * r->grad_scale.values[scale];
        put(&r->tensors[scale], G, grad);
    }
    take_steps(&r->trial, 1);
}

/* A NaN counts as infinite, so that no maximum can lose it. */
static double error_ratio(double error, double allowed) {
    const double ratio = error == 0 ? 0 : error / allowed;
    return isnan(ratio) ? (double)INFINITY : ratio;
}

static double largest_relative_error(const double *values, const double *wanted, int count) {
    double largest = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, error_ratio(fabs(values[i] - wanted[i]), fabs(wanted[i])));
    return largest;
}

static double distance(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sqrt(sum);
}

static const double *recorded(const struct replay *r, const char *run, struct worst at, int point) {
    const struct table table =
        trace_table(&r->trace, "%d.%s.%s", at.case_index, run, PART_NAMES[at.part]);
    EXPECT(table.columns == r->grad_scale.rows * r->grad.columns);
    return row_of(table, point) + (ptrdiff_t)at.scale * r->grad.columns;
}

/* In the terms of F64_BOUND or F32_BOUND. */
static struct worst measure(const struct replay *r, int id, enum part part, int point) {
    const optim_tensor *tensor = &r->tensors[id];
    const int count = (int)tensor->count;
    struct worst found = {.case_index = r->first_case + tensor->group,
                          .scale = id % r->grad_scale.rows,
                          .step = (int)r->checkpoints.values[point],
                          .part = part};
    const double *wanted = recorded(r, "f64", found, point);
    double values[MOST_ELEMENTS];
    get(tensor, part, values);
    found.error = tensor->dtype == OPTIM_F64
                      ? largest_relative_error(values, wanted, count)
                      : error_ratio(distance(values, wanted, count),
                                    distance(recorded(r, "f32", found, point), wanted, count));
    return found;
}

/* Runs up to the last checkpoint, or to the first at which an error is over `bound`. */
static struct worst finish_replay(struct replay *r, double bound, mistake spoil) {
    struct worst worst = {0};
    for (int point = 0, step = 0; point < r->checkpoints.rows && worst.error <= bound; point++) {
        for (; step < r->checkpoints.values[point]; step++)
            replay_step(r, step, spoil);
        for (int id = 0; id < r->trial.tensor_count; id++) {
            const double *flags = row_of(r->cases, r->first_case + r->tensors[id].group);
            for (enum part part = P; part <= (flags[AMSGRAD] != 0 ? VMAX : V); part++) {
                if (part == G)
                    continue;
                const struct worst found = measure(r, id, part, point);
                worst = found.error > worst.error ? found : worst;
            }
        }
    }
    end_trial(&r->trial);
    release_buffers();
    return worst;
}

static double bound_of(optim_dtype dtype) {
    return dtype == OPTIM_F64 ? F64_BOUND : F32_BOUND;
}

/* The last case has every option on. */
static void expect_parity(const char *name, optim_dtype dtype, int last_case) {
    EACH_ROUTE () {
        /* A call for each tensor is slow on an emulated device. */
        struct replay *r = begin_replay(name, dtype, route, route == DENSE ? last_case : 0);
        EXPECT(r->cases.rows == last_case + 1);
        const struct worst worst = finish_replay(r, bound_of(dtype), NULL);
        set_scene("%s, case %d, scale %d, %s after %d steps", route_name(route), worst.case_index,
                  worst.scale, PART_NAMES[worst.part], worst.step);
        NEAR(worst.error, 0, bound_of(dtype));
    }
}

enum { LAST_TORCH_CASE = 15, LAST_PADDLE_CASE = 7 };

Test(traces, f64_matches_pytorch) {
    expect_parity("torch_dense", OPTIM_F64, LAST_TORCH_CASE);
}

Test(traces, f64_matches_paddle) {
    expect_parity("paddle_dense", OPTIM_F64, LAST_PADDLE_CASE);
}

Test(traces, f32_is_within_twice_the_error_of_pytorch) {
    expect_parity("torch_dense", OPTIM_F32, LAST_TORCH_CASE);
}

static void misplace_eps(optim_config *config) {
    config->eps_before_correction = true;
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
    const mistake mistakes[] = {misplace_eps, couple_decay, drop_amsgrad, round_beta2_to_f32};
    EACH_PRECISION () {
        for (int i = 0; i < LENGTH(mistakes); i++) {
            set_scene("dtype %d, mistake %d", dtype, i);
            struct replay *r = begin_replay("torch_dense", dtype, MULTI, LAST_TORCH_CASE);
            EXPECT(finish_replay(r, bound_of(dtype), mistakes[i]).error > bound_of(dtype));
        }
    }
}

Test(traces, a_nan_is_rejected) {
    EACH_PRECISION () {
        struct replay *r = begin_replay("torch_dense", dtype, MULTI, LAST_TORCH_CASE);
        put_at(&r->tensors[0], P, 0, (double)NAN);
        EXPECT(finish_replay(r, bound_of(dtype), NULL).error > bound_of(dtype));
    }
}
