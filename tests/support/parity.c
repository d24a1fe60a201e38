#include "support/parity.h"

#include "support/distance.h"

const char *part_name(enum part part) {
    static const char *const names[PARTS] = {"weights", "grad", "exp_avg", "exp_avg_sq",
                                             "max_exp_avg_sq"};
    return names[part];
}

int traced_tensors(const struct trace *trace) {
    int count = 0;
    while (trace_has(trace, "tensor%d/start", count))
        count++;
    return count;
}

int traced_cases(const struct trace *trace) {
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

struct recorded_case read_case(const struct trace *trace, int case_index) {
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

optim_config recorded_config(const struct recorded_case *recorded, int step) {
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

double parity_error(optim_dtype dtype, const double *values, const double *f64_run,
                    const double *f32_run, int count) {
    if (dtype == OPTIM_F64)
        return largest_relative_error(values, f64_run, count, 0);
    return error_ratio(distance(values, f64_run, count), distance(f32_run, f64_run, count));
}

double parity_bound(optim_dtype dtype) {
    return dtype == OPTIM_F64 ? F64_BOUND : NARROW_BOUND;
}

static const double *recorded_values(const struct trace *trace, int case_index, enum part part,
                                     const char *suffix, int point, int tensor, int count) {
    double *values = make_scratch((size_t)count * sizeof *values);
    for (int filled = 0; filled < count; tensor++) {
        const struct table table =
            trace_table(trace, "tensor%d/case%d/%s%s", tensor, case_index, part_name(part), suffix);
        EXPECT(filled + table.columns <= count);
        memcpy(values + filled, row_of(table, point), (size_t)table.columns * sizeof *values);
        filled += table.columns;
    }
    return values;
}

double checkpoint_error(const struct trace *trace, int case_index, enum part part, int point,
                        optim_dtype dtype, const double *values, int first_tensor, int count) {
    const bool has_f32_run = trace_has(trace, "tensor0/case0/weights.f64");
    EXPECT(count > 0 && (has_f32_run || dtype == OPTIM_F64));
    return parity_error(dtype, values,
                        recorded_values(trace, case_index, part, has_f32_run ? ".f64" : "", point,
                                        first_tensor, count),
                        recorded_values(trace, case_index, part, "", point, first_tensor, count),
                        count);
}
