#include "support/parity.h"

enum { LR, BETA1, BETA2, EPS, DECAY };         /* the columns of `schedule` */
enum { DECOUPLED, AMSGRAD, DECAYS, MAXIMIZE }; /* the columns of `cases` */

const char *part_name(enum part part) {
    static const char *const names[PARTS] = {"p", "g", "m", "v", "vmax"};
    return names[part];
}

optim_config recorded_config(const double *hyper, const double *flags) {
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

double parity_error(optim_dtype dtype, const double *values, const double *f64_run,
                    const double *f32_run, int count) {
    if (dtype == OPTIM_F64)
        return largest_relative_error(values, f64_run, count);
    return error_ratio(distance(values, f64_run, count), distance(f32_run, f64_run, count));
}

double parity_bound(optim_dtype dtype) {
    return dtype == OPTIM_F64 ? 1e-12 : 2;
}

double checkpoint_error(const struct trace *trace, int case_index, enum part part, int point,
                        optim_dtype dtype, const double *values, int first, int count) {
    const struct table f64_run = trace_table(trace, "%d.f64.%s", case_index, part_name(part));
    /* Some traces have no f32 run, and f64 needs none. */
    const struct table f32_run =
        dtype == OPTIM_F64 ? f64_run : trace_table(trace, "%d.f32.%s", case_index, part_name(part));
    EXPECT(count > 0 && first + count <= f64_run.columns && f32_run.columns == f64_run.columns);
    return parity_error(dtype, values, row_of(f64_run, point) + first,
                        row_of(f32_run, point) + first, count);
}
