/* Parity with other frameworks. dense_inputs.py and sparse_inputs.py in tests/traces describe the
 * traces. */
#include "support/parity.h"

static void add_eps_first(optim_config *config) {
    config->eps_before_correction = true;
}

static const struct framework PYTORCH = {"torch_dense", .cases = 16};
static const struct framework PADDLE = {"paddle_dense", .cases = 8};
static const struct framework PADDLE_MERGED = {"paddle_merged", .cases = 4};
static const struct framework PADDLE_FUSED = {"paddle_fused", .cases = 4};
static const struct framework SPARSE_ADAM = {"torch_sparse", 1, OPTIM_SPARSE_LAZY,
                                             .adjust = add_eps_first};

/* Paddle's sparse bias correction runs a step ahead. */
static const struct framework PADDLE_LAZY = {"paddle_sparse_lazy", 2, OPTIM_SPARSE_LAZY,
                                             .first_step_count = 1};
static const struct framework PADDLE_NOT_LAZY = {"paddle_sparse_not_lazy", 2, OPTIM_SPARSE,
                                                 .first_step_count = 1};

static void expect_parity(struct framework framework, optim_dtype dtype) {
    EACH_ROUTE () {
        /* A call for each tensor is slow on an emulated device. The last case has every option. */
        const int first_case = route == DENSE && !framework.sparsity ? framework.cases - 1 : 0;
        expect_parity_of(begin_replay(framework, dtype, route, first_case));
    }
}

Test(traces, f64_matches_pytorch) {
    expect_parity(PYTORCH, OPTIM_F64);
}

Test(traces, f64_matches_paddle) {
    expect_parity(PADDLE, OPTIM_F64);
}

Test(traces, f32_is_within_twice_the_error_of_pytorch) {
    expect_parity(PYTORCH, OPTIM_F32);
}

Test(traces, f64_matches_paddles_merged_and_fused_adam) {
    expect_parity(PADDLE_MERGED, OPTIM_F64);
    expect_parity(PADDLE_FUSED, OPTIM_F64);
}

Test(traces, f32_is_within_twice_the_error_of_paddles_merged_adam) {
    expect_parity(PADDLE_MERGED, OPTIM_F32);
}

Test(traces, f32_is_within_twice_the_error_of_paddles_fused_adam) {
    expect_parity(PADDLE_FUSED, OPTIM_F32);
}

Test(traces, f64_matches_keras_if_eps_comes_before_the_correction) {
    struct framework keras = {"keras_dense", .cases = 4};
    EXPECT(finish_replay(begin_replay(keras, OPTIM_F64, MULTI, 0)).error > 1e-3);
    keras.adjust = add_eps_first;
    expect_parity_of(begin_replay(keras, OPTIM_F64, MULTI, 0));
}

Test(traces, f64_matches_optax) {
    const struct framework optax = {"optax_dense", .cases = 2};
    expect_parity_of(begin_replay(optax, OPTIM_F64, MULTI, 0));
}

Test(traces, a_nan_is_rejected) {
    EACH_PRECISION () {
        struct replay *r = begin_replay(PYTORCH, dtype, MULTI, PYTORCH.cases - 1);
        put_at(&r->tensors[0], P, 0, (double)NAN);
        EXPECT(finish_replay(r).error > parity_bound(dtype));
    }
}

Test(sparse_traces, f64_matches_sparse_adam) {
    expect_parity(SPARSE_ADAM, OPTIM_F64);
}

/* Not v, whose error is 3.1 times SparseAdam's: like PyTorch's dense Adam, to which the dense
 * traces hold it, liboptim multiplies v by beta2 rounded to f32, and SparseAdam does not. */
Test(sparse_traces, f32_weights_and_moment1_are_within_twice_the_error_of_sparse_adam) {
    struct framework without_v = SPARSE_ADAM;
    without_v.has_v_unjudged = true;
    expect_parity(without_v, OPTIM_F32);
}

Test(sparse_traces, lazy_f64_matches_paddle) {
    expect_parity(PADDLE_LAZY, OPTIM_F64);
}

Test(sparse_traces, f64_that_is_not_lazy_matches_paddle) {
    expect_parity(PADDLE_NOT_LAZY, OPTIM_F64);
}
