/* Bad input gives a status and a message that names the cause, and nothing is written. */
#include "support/routes.h"

enum { COUNT = 40 };

static optim_tensor good[2], tensors[2];
static optim_config config;

static void reset(void) {
    good[0] = TENSOR(COUNT);
    good[1] = TENSOR(COUNT);
    good[0].name = "first";
    good[1].name = "second";
    memcpy(tensors, good, sizeof good);
    config = base_config();
    config.amsgrad = true;
}

/* The fault is in the second tensor, so the first must not have been stepped either. */
static void expect_refusal(int line, enum route last_route, optim_status status,
                           const char *words) {
    const uint64_t before = digest(good, 2);
    for (enum route route = MULTI; route <= last_route; route++) {
        set_scene("%s", route_name(route));
        struct trial trial = begin_trial(route, &config, 1, tensors, 2);
        expect_status_at(__FILE__, line, try_step(&trial), status, words);
        EXPECT(digest(good, 2) == before);
    }
    release_buffers();
}

#define BREAK(change, status, words)                                                               \
    (reset(), (change), expect_refusal(__LINE__, OBJECT, (status), (words)))
#define INVALID(change, words) BREAK(change, OPTIM_ERROR_INVALID, words)

/* For faults in state, which the OBJECT route does not pass on. */
#define BREAK_STATE(change, status, words)                                                         \
    (reset(), (change), expect_refusal(__LINE__, PLAN, (status), (words)))

static void *shifted(void *pointer, int bytes) {
    return (char *)pointer + bytes;
}

Test(bad_input, hyperparameters_out_of_range) {
    const double never[] = {(double)NAN, (double)INFINITY, -(double)INFINITY, -1e-9};
    for (int i = 0; i < LENGTH(never); i++) {
        INVALID(config.lr = never[i], "group 0: lr is");
        INVALID(config.beta1 = never[i], "beta1 is");
        INVALID(config.beta2 = never[i], "beta2 is");
        INVALID(config.eps = never[i], "eps is");
        INVALID(config.weight_decay = never[i], "weight_decay is");
        INVALID(tensors[1].lr_scale = &never[i], "\"second\": lr_scale is");
    }
    INVALID(config.beta1 = 1, "beta1 is 1,");
    INVALID(config.beta2 = 1, "beta2 is 1,");
    INVALID(config.beta2 = 1.000000001, "beta2 is 1.000000001,");
}

Test(bad_input, null_pointers) {
    INVALID(tensors[1].data = NULL, "tensor 1 \"second\": data is NULL");
    BREAK_STATE(tensors[1].moment1 = NULL, OPTIM_ERROR_INVALID, "moment1 is NULL");
    BREAK_STATE(tensors[1].moment2 = NULL, OPTIM_ERROR_INVALID, "moment2 is NULL");
    BREAK_STATE(tensors[1].moment2_max = NULL, OPTIM_ERROR_INVALID, "moment2_max is NULL");
    BREAK_STATE(tensors[1].step = NULL, OPTIM_ERROR_INVALID, "step is NULL");
    BREAK_STATE(tensors[1] = without_state(tensors[1]), OPTIM_ERROR_INVALID, "moment1 is NULL");
}

Test(bad_input, misaligned_pointers) {
    INVALID(tensors[1].data = shifted(good[1].data, 2), "not aligned to 4");
    INVALID(tensors[1].grad = shifted(good[1].grad, 1), "grad is 0x");
    INVALID((tensors[1].dtype = OPTIM_F64, tensors[1].count = 2,
             tensors[1].data = shifted(good[1].data, 4)),
            "not aligned to 8");
    BREAK_STATE(tensors[1].moment2_max = shifted(good[1].moment2_max, 3), OPTIM_ERROR_INVALID,
                "moment2_max is 0x");
    BREAK_STATE(tensors[1].step = shifted(good[1].step, 4), OPTIM_ERROR_INVALID, "step is 0x");
}

Test(bad_input, sizes_that_overflow_or_disagree) {
    const int64_t wrong[] = {8, 6}, negative[] = {-8, -5}, huge[] = {INT64_MAX, 2};
    INVALID(tensors[1].count = -1, "count is -1");
    INVALID(tensors[1].count = INT64_MAX / 2, "count is 4611686018427387903");
    INVALID(tensors[1].data = (void *)(UINTPTR_MAX - 15), "overflow the address space");
    INVALID((tensors[1].shape = wrong, tensors[1].dims = 2), "shape holds 48");
    INVALID((tensors[1].shape = negative, tensors[1].dims = 2), "shape is -8");
    INVALID((tensors[1].shape = huge, tensors[1].dims = 2), "shape overflows");
    INVALID(tensors[1].dims = 2, "shape is NULL");
    INVALID(tensors[1].dims = OPTIM_MAX_DIMS + 1, "dims is 9");
}

Test(bad_input, unknown_struct_sizes_and_values) {
    INVALID(tensors[1].size = 0, "tensor 1: optim_tensor.size is 0");
    INVALID(tensors[1].size += 8, "optim_tensor.size is");
    INVALID(tensors[1].size -= 16, "compile with the optim.h of this library");
    INVALID(config.size = 3, "optim_config.size is 3");
    INVALID(tensors[1].dtype = (optim_dtype)99, "dtype is 99");
    BREAK(tensors[1].group = 1, OPTIM_ERROR_NOT_FOUND, "group is 1");
    BREAK(tensors[1].group = -1, OPTIM_ERROR_NOT_FOUND, "group is -1");
}

Test(bad_input, buffers_that_overlap) {
    const int last = (COUNT - 1) * sizeof(float);
    BREAK((tensors[1] = good[0], tensors[1].name = NULL), OPTIM_ERROR_OVERLAP, "\"first\"");
    BREAK((tensors[1].data = shifted(good[0].data, last), tensors[1].count = 1),
          OPTIM_ERROR_OVERLAP, "tensor 1 \"second\": data overlaps data of tensor 0 \"first\"");
    BREAK(tensors[1].grad = good[1].data, OPTIM_ERROR_OVERLAP, "grad overlaps data");
    BREAK(tensors[1].grad = shifted(good[0].data, last), OPTIM_ERROR_OVERLAP, "grad overlaps");
    BREAK(tensors[1].grad = shifted(good[0].data, -last), OPTIM_ERROR_OVERLAP, "grad overlaps");
    BREAK_STATE(tensors[1].moment2_max = good[1].moment2, OPTIM_ERROR_OVERLAP, "moment2_max");
    BREAK_STATE(tensors[1].step = good[0].step, OPTIM_ERROR_OVERLAP, "step overlaps step");
    BREAK_STATE(tensors[1].step = good[0].moment1, OPTIM_ERROR_OVERLAP, "moment1");
}

Test(bad_input, a_long_name_is_cut_between_characters) {
    char name[2001] = "x";
    for (int i = 1; i < 1999; i += 2)
        memcpy(name + i, "é", 3);
    INVALID((tensors[1].name = name, tensors[1].data = NULL), "é...\": data is NULL");
}

TEST(bad_input, null_handles_and_outputs) {
    optim_optimizer *optimizer = NULL;
    optim_report report = {0};
    reset();
    optim_context *context = test_context();
    REFUSED(optim_adam_dense(NULL, &config, tensors), OPTIM_ERROR_INVALID, "context is NULL");
    REFUSED(optim_adam_dense(context, NULL, tensors), OPTIM_ERROR_INVALID, "config is NULL");
    REFUSED(optim_adam_dense(context, &config, NULL), OPTIM_ERROR_INVALID, "tensor is NULL");
    REFUSED(optim_adam_multi(context, NULL, 1, tensors, 1), OPTIM_ERROR_INVALID, "configs is NULL");
    REFUSED(optim_adam_multi(context, &config, 1, NULL, 1), OPTIM_ERROR_INVALID, "tensors is NULL");
    REFUSED(optim_adam_multi(context, &config, 1, tensors, -1), OPTIM_ERROR_INVALID, "is -1");
    REFUSED(optim_adam_multi(context, &config, -1, tensors, 1), OPTIM_ERROR_INVALID, "is -1");
    REFUSED(optim_adam_fused(context, &config, 1, tensors, 2, NULL, &report), OPTIM_ERROR_INVALID,
            "optim_report.size");
    REFUSED(optim_adam_fused(context, &config, 1, tensors, 2, &(optim_step_options){0}, NULL),
            OPTIM_ERROR_INVALID, "optim_step_options.size");
    REFUSED(optim_create(context, NULL, &optimizer), OPTIM_ERROR_INVALID, "config is NULL");
    REFUSED(optim_create(context, &config, NULL), OPTIM_ERROR_INVALID, "optimizer is NULL");
    REFUSED(optim_step(NULL), OPTIM_ERROR_INVALID, "optimizer is NULL");
    REFUSED(optim_set_grad(NULL, 0, NULL), OPTIM_ERROR_INVALID, "optimizer is NULL");
    REFUSED(optim_set_lr(NULL, 0, 1), OPTIM_ERROR_INVALID, "optimizer is NULL");
    OK(optim_destroy(NULL));
    optim_context_destroy(NULL);
    EXPECT(!optimizer && steps_of(&good[0]) == 0);
}
