#include "support/parity.h"

#include "support/numbers.h"

enum { MOST_ROWS = 16, MOST_ELEMENTS = 128 };

/* As a trace names it. */
static const char *part_name(enum part part) {
    static const char *const names[PARTS] = {"weights", "grad", "exp_avg", "exp_avg_sq",
                                             "max_exp_avg_sq"};
    return names[part];
}

static int traced_tensors(const struct trace *trace) {
    int count = 0;
    while (trace_has(trace, "tensor%d/start", count))
        count++;
    return count;
}

static int traced_cases(const struct trace *trace) {
    int count = 0;
    while (trace_has(trace, "tensor0/case%d/weights", count))
        count++;
    return count;
}

static struct table option_of(const struct trace *trace, int case_index, const char *name) {
    if (trace_has(trace, "tensor0/case%d/%s", case_index, name))
        return trace_table(trace, "tensor0/case%d/%s", case_index, name);
    return trace_table(trace, "%s", name);
}

static double value_at(struct table option, int step) {
    return *row_of(option, option.rows == 1 ? 0 : step);
}

static struct recorded_case read_case(const struct trace *trace, int case_index) {
    return (struct recorded_case){
        .lr = option_of(trace, case_index, "lr"),
        .beta1 = option_of(trace, case_index, "beta1"),
        .beta2 = option_of(trace, case_index, "beta2"),
        .eps = option_of(trace, case_index, "eps"),
        .weight_decay = option_of(trace, case_index, "weight_decay"),
        .decoupled_decay = value_at(option_of(trace, case_index, "decoupled_decay"), 0) != 0,
        .amsgrad = value_at(option_of(trace, case_index, "amsgrad"), 0) != 0,
        .maximize = value_at(option_of(trace, case_index, "maximize"), 0) != 0};
}

static optim_config recorded_config(const struct recorded_case *recorded, int step) {
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = value_at(recorded->lr, step);
    config.beta1 = value_at(recorded->beta1, step);
    config.beta2 = value_at(recorded->beta2, step);
    config.eps = value_at(recorded->eps, step);
    config.weight_decay = value_at(recorded->weight_decay, step);
    config.decoupled_decay = recorded->decoupled_decay;
    config.amsgrad = recorded->amsgrad;
    config.maximize = recorded->maximize;
    return config;
}

/* A NaN counts as infinite, so that no maximum can lose it. */
static double error_ratio(double error, double allowed) {
    const double ratio = error == 0 ? 0 : error / allowed;
    return isnan(ratio) ? (double)INFINITY : ratio;
}

double parity_error(optim_dtype dtype, const double *values, const double *f64_run,
                    const double *f32_run, int count) {
    double largest = 0, ours = 0, theirs = 0;
    for (int i = 0; i < count; i++) {
        largest = fmax(largest, error_ratio(fabs(values[i] - f64_run[i]), fabs(f64_run[i])));
        ours = hypot(ours, values[i] - f64_run[i]);
        theirs = hypot(theirs, f32_run[i] - f64_run[i]);
    }
    return dtype == OPTIM_F64 ? largest : error_ratio(ours, theirs);
}

double parity_bound(optim_dtype dtype) {
    return dtype == OPTIM_F64 ? 1e-12 : 2;
}

static optim_tensor starting_tensor(const struct replay *r, int id, optim_dtype dtype) {
    const struct table start = trace_table(&r->trace, "tensor%d/start", id % r->traced_tensors);
    const optim_sparsity sparsity = r->framework.sparsity;
    const optim_master master = width_of(dtype) == 2 ? OPTIM_MASTER_F32 : OPTIM_MASTER_DEFAULT;
    const optim_tensor tensor = TENSOR(
        (int64_t)start.rows * start.columns, dtype, id / r->traced_tensors, .master_format = master,
        .sparsity = sparsity, .row_width = sparsity ? start.columns : 0);
    EXPECT(r->grads[id % r->traced_tensors].columns == (sparsity ? start.columns : start.rows));
    put(&tensor, P, start.values);
    set_steps(&tensor, r->framework.first_step_count);
    return tensor;
}

struct replay *begin_replay(struct framework framework, optim_dtype dtype, enum route route,
                            int first_case) {
    struct replay *r = make_scratch(sizeof *r);
    r->framework = framework;
    r->trace = read_trace(framework.trace);
    r->checkpoints = trace_table(&r->trace, "checkpoints");
    r->first_case = first_case;

    const int traced = r->traced_tensors = traced_tensors(&r->trace);
    const int groups = framework.cases - first_case;
    EXPECT(traced_cases(&r->trace) == framework.cases);
    EXPECT(groups > 0 && groups <= MOST_CASES && traced > 0 && traced <= MOST_TRACED_TENSORS);
    for (int group = 0; group < groups; group++)
        r->cases[group] = read_case(&r->trace, first_case + group);
    for (int id = 0; id < traced; id++)
        r->grads[id] = trace_table(&r->trace, "tensor%d/grad", id);
    if (framework.sparsity) {
        r->row_offsets = trace_table(&r->trace, "tensor0/row_offsets");
        r->rows = trace_table(&r->trace, "tensor0/rows");
    }
    for (int id = 0; id < groups * traced; id++) {
        r->tensors[id] = starting_tensor(r, id, dtype);
        r->tensors[id].grad = r->tensors[id % traced].grad; /* shared, to spare copies */
    }
    r->trial = begin_trial(route, r->configs, groups, r->tensors, groups * traced);
    return r;
}

static void give_listed_rows(const struct replay *r, optim_tensor *tensor) {
    const int first = (int)r->row_offsets.values[r->step];
    const int count = (int)r->row_offsets.values[r->step + 1] - first;
    int64_t rows[MOST_ROWS] = {0};
    EXPECT(count <= MOST_ROWS);
    for (int i = 0; i < count; i++)
        rows[i] = (int64_t)r->rows.values[first + i];
    give_rows(tensor, r->step % 2 ? OPTIM_INDEX_I32 : OPTIM_INDEX_I64, rows, count,
              count ? row_of(r->grads[0], first) : NULL);
}

static void get_recorded(const struct replay *r, int id, enum part part, const char *suffix,
                         double *values) {
    const struct table table =
        trace_table(&r->trace, "tensor%d/case%d/%s%s", id % r->traced_tensors,
                    r->first_case + r->tensors[id].group, part_name(part), suffix);
    EXPECT(table.columns == r->tensors[id].count);
    memcpy(values, row_of(table, r->point), (size_t)table.columns * sizeof *values);
}

/* One buffer of the tensors from `first` to before `end`, taken end to end. */
static void judge(struct replay *r, int first, int end, enum part part) {
    const bool has_f32_run = trace_has(&r->trace, "tensor0/case0/weights.f64");
    const optim_tensor *tensor = &r->tensors[first];
    double values[MOST_ELEMENTS] = {0}, f64_run[MOST_ELEMENTS] = {0}, f32_run[MOST_ELEMENTS] = {0};
    int count = 0;
    for (int id = first; id < end; count += (int)r->tensors[id++].count) {
        EXPECT(count + r->tensors[id].count <= MOST_ELEMENTS);
        get(&r->tensors[id], part == P && tensor->master ? W : part, values + count);
        get_recorded(r, id, part, has_f32_run ? ".f64" : "", f64_run + count);
        get_recorded(r, id, part, "", f32_run + count);
    }
    EXPECT(count > 0 && (has_f32_run || tensor->dtype == OPTIM_F64));
    const double error = parity_error(tensor->dtype, values, f64_run, f32_run, count);
    if (error > r->worst.error)
        r->worst = (struct worst){error, r->first_case + tensor->group, first % r->traced_tensors,
                                  r->step, part};
}

static void judge_checkpoint(struct replay *r) {
    const int together = r->framework.is_judged_end_to_end ? r->traced_tensors : 1;
    for (int id = 0; id < r->trial.tensor_count; id += together) {
        const enum part last = r->cases[r->tensors[id].group].amsgrad ? VMAX : V;
        for (enum part part = P; part <= (r->framework.has_v_unjudged ? M : last); part++)
            if (part != G)
                judge(r, id, id + together, part);
    }
}

bool replay_step(struct replay *r) {
    for (int group = 0; group < r->trial.config_count; group++) {
        r->configs[group] = recorded_config(&r->cases[group], r->step);
        if (r->framework.adjust)
            r->framework.adjust(&r->configs[group]);
    }
    for (int id = 0; id < r->trial.tensor_count; id++) {
        if (r->framework.sparsity)
            give_listed_rows(r, &r->tensors[id]);
        else if (id < r->traced_tensors)
            put(&r->tensors[id], G, row_of(r->grads[id], r->step));
    }
    take_steps(&r->trial, 1);
    if (++r->step < *row_of(r->checkpoints, r->point))
        return false;
    judge_checkpoint(r);
    r->point++;
    return true;
}

struct worst finish_replay(struct replay *r) {
    while (r->point < r->checkpoints.rows)
        replay_step(r);
    const struct worst worst = r->worst;
    release_buffers();
    return worst;
}

void expect_parity_of(struct replay *r) {
    const char *route = route_name(r->trial.route);
    const double bound = parity_bound(r->tensors[0].dtype);
    const struct worst worst = finish_replay(r);
    set_scene("%s, case %d, tensor %d, %s after %d steps", route, worst.case_index, worst.tensor,
              part_name(worst.part), worst.step);
    NEAR(worst.error, 0, bound);
}
