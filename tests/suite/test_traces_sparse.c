/* Parity with SparseAdam and Paddle's sparse Adam. See tests/traces/sparse_inputs.py. */
#include "support/parity.h"
#include "support/routes.h"

enum { MOST_ROWS = 16, MOST_ELEMENTS = 128 };

/* What makes liboptim follow a framework. */
struct framework {
    const char *trace;
    int cases;
    optim_sparsity sparsity;
    bool eps_before_correction;
    int64_t first_step_count;
};

static const struct framework PYTORCH = {"torch_sparse", 1, OPTIM_SPARSE_LAZY,
                                         .eps_before_correction = true};

/* Paddle's sparse bias correction runs a step ahead. */
static const struct framework PADDLE_LAZY = {"paddle_sparse_lazy", 2, OPTIM_SPARSE_LAZY,
                                             .first_step_count = 1};
static const struct framework PADDLE_NOT_LAZY = {"paddle_sparse_not_lazy", 2, OPTIM_SPARSE,
                                                 .first_step_count = 1};

struct gradients {
    struct table offsets, rows, values;
};

static void give_gradient(optim_tensor *tensor, const struct gradients *all, int step) {
    const int first = (int)all->offsets.values[step];
    const int count = (int)all->offsets.values[step + 1] - first;
    int64_t rows[MOST_ROWS] = {0};
    EXPECT(count <= MOST_ROWS);
    for (int i = 0; i < count; i++)
        rows[i] = (int64_t)all->rows.values[first + i];
    give_rows(tensor, step % 2 ? OPTIM_INDEX_I32 : OPTIM_INDEX_I64, rows, count,
              count ? row_of(all->values, first) : NULL);
}

/* The largest parity_error, at any checkpoint, of any buffer up to `last_part`. */
static double replay(struct framework framework, int case_index, optim_dtype dtype,
                     enum route route, enum part last_part) {
    const struct trace trace = read_trace(framework.trace);
    const struct recorded_case recorded = read_case(&trace, case_index);
    const struct table checkpoints = trace_table(&trace, "checkpoints");
    const struct table start = trace_table(&trace, "tensor0/start");
    const struct gradients gradients = {trace_table(&trace, "tensor0/row_offsets"),
                                        trace_table(&trace, "tensor0/rows"),
                                        trace_table(&trace, "tensor0/grad")};
    const int count = start.rows * start.columns;
    EXPECT(traced_cases(&trace) == framework.cases && count <= MOST_ELEMENTS);

    optim_config config = OPTIM_ADAM_DEFAULTS;
    optim_tensor tensor =
        TENSOR(count, .dtype = dtype, .sparsity = framework.sparsity, .row_width = start.columns);
    put(&tensor, P, start.values);
    set_steps(&tensor, framework.first_step_count);
    struct trial trial = begin_trial(route, &config, 1, &tensor, 1);

    double worst = 0;
    for (int point = 0, step = 0; point < checkpoints.rows; point++) {
        for (; step < checkpoints.values[point]; step++) {
            config = recorded_config(&recorded, step);
            config.eps_before_correction = framework.eps_before_correction;
            give_gradient(&tensor, &gradients, step);
            take_steps(&trial, 1);
        }
        EACH_RECORDED_PART (config.amsgrad) {
            if (part > last_part)
                break;
            double values[MOST_ELEMENTS];
            get(&tensor, part, values);
            worst = fmax(
                worst, checkpoint_error(&trace, case_index, part, point, dtype, values, 0, count));
        }
    }
    end_trial(&trial);
    release_buffers();
    return worst;
}

static void expect_parity(struct framework framework, optim_dtype dtype, enum part last_part) {
    EACH_ROUTE () {
        for (int case_index = 0; case_index < framework.cases; case_index++) {
            set_scene("%s, case %d", route_name(route), case_index);
            NEAR(replay(framework, case_index, dtype, route, last_part), 0, parity_bound(dtype));
        }
    }
}

Test(sparse_traces, f64_matches_sparse_adam) {
    expect_parity(PYTORCH, OPTIM_F64, VMAX);
}

/* Not v, whose error is 3.1 times SparseAdam's: like PyTorch's dense Adam, to which the dense
 * traces hold it, liboptim multiplies v by beta2 rounded to f32, and SparseAdam does not. */
Test(sparse_traces, f32_weights_and_moment1_are_within_twice_the_error_of_sparse_adam) {
    expect_parity(PYTORCH, OPTIM_F32, M);
}

Test(sparse_traces, lazy_f64_matches_paddle) {
    expect_parity(PADDLE_LAZY, OPTIM_F64, VMAX);
}

Test(sparse_traces, f64_that_is_not_lazy_matches_paddle) {
    expect_parity(PADDLE_NOT_LAZY, OPTIM_F64, VMAX);
}

Test(sparse_traces, a_wrong_rule_is_rejected) {
    struct framework mistakes[] = {PYTORCH, PYTORCH, PYTORCH, PYTORCH};
    mistakes[0].sparsity = OPTIM_SPARSE;
    mistakes[1].sparsity = OPTIM_SPARSE_LAZY_PER_ROW;
    mistakes[2].eps_before_correction = false;
    mistakes[3].first_step_count = 1;
    EACH_PRECISION () {
        for (int i = 0; i < LENGTH(mistakes); i++) {
            set_scene("dtype %d, mistake %d", dtype, i);
            EXPECT(replay(mistakes[i], 0, dtype, MULTI, M) > parity_bound(dtype));
        }
    }
}
