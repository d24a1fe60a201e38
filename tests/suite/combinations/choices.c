#include "suite/combinations/choices.h"

#include "support/device.h"

/* An option that is off has no name. */
static const char *const names[AXES][LINEAR_CALL + 2] = {
    [CALL] = {"`optim_adam_dense`", "`optim_adam_sparse`", "`optim_adam_multi`",
              "`optim_adam_fused`", "`optim_step`", "`optim_apply`", "`optim_apply_linear`"},
    [STATE] = {"your own state", "the library's state"},
    [SPARSITY] = {"`OPTIM_DENSE`", "`OPTIM_SPARSE`", "`OPTIM_SPARSE_LAZY`",
                  "`OPTIM_SPARSE_LAZY_PER_ROW`"},
    [GRADIENT] = {"a dense gradient", "`rows`"},
    [WIDTH] = {"", "an odd width"},
    [WEIGHT_TYPE] = {"f32 weights", "f64 weights", "f16 weights", "bf16 weights"},
    [GRAD_TYPE] = {"f32 gradients", "f64 gradients", "f16 gradients", "bf16 gradients"},
    [MASTER] = {"no master", "an f32 master", "`SPLIT16`", "`SPLIT8`", "`STOCHASTIC`",
                "`F32_STOCHASTIC`"},
    [MOMENT1] = {"full m", "bf16 m", "8-bit m", "no m", "4-bit m", "`8BIT_LINEAR` m",
                 "`8BIT_AMSGRAD` m"},
    [MOMENT2] = {"full v", "bf16 v", "8-bit v", "no v", "4-bit v", "`8BIT_LINEAR` v",
                 "`8BIT_AMSGRAD` v"},
    [AMSGRAD] = {"", "`amsgrad`"},
    [DECAY] = {"", "Adam's decay", "AdamW's decay", "`cautious_decay`"},
    [MAXIMIZE] = {"", "`maximize`"},
    [EPS_FIRST] = {"", "`eps_before_correction`"},
    [UNCORRECTED] = {"", "`no_bias_correction`"},
    [NO_BETA1] = {"", "a beta1 of 0"},
    [LR_SCALE] = {"", "`lr_scale`"},
    [SKIP] = {"", "`skip`"},
    [MULTIPLIER] = {"", "`grad_multiplier`"},
    [ZERO_GRAD] = {"", "`zero_grad`"},
    [CLIP] = {"", "`max_grad_norm`"},
    [CHECK_FINITE] = {"", "`check_finite`"},
    [OWN_SCALE] = {"", "`loss_scale`"},
    [MANAGED_SCALE] = {"", "a managed scale"},
    [TENSOR_CLIP] = {"", "`max_tensor_norm`"},
    [AVERAGE] = {"", "`ema_decay`"},
    [OFFLOAD] = {"", "`offload`"},
    [BACKEND] = {"the CPU", "CUDA"}};

int value_count(enum axis axis) {
    int count = 0;
    while (names[axis][count])
        count++;
    return count;
}

const char *name_of_value(enum axis axis, int value) {
    return names[axis][value];
}

const struct feature features[] = {{BACKEND, 0, 1, true},
                                   {STATE, 0, 1, true},
                                   {GRADIENT, 0, 1, true},
                                   {SPARSITY, OPTIM_SPARSE, OPTIM_SPARSE_LAZY_PER_ROW, true},
                                   {WEIGHT_TYPE, 0, 3, true},
                                   {MASTER, 1, 5, true},
                                   {MOMENT1, 1, 4, true},
                                   {MOMENT2, 1, 2, false},
                                   {MOMENT2, 4, 4, false},
                                   {AMSGRAD, 1, 1, true},
                                   {DECAY, COUPLED_DECAY, CAUTIOUS_DECAY, false},
                                   {MAXIMIZE, 1, 1, false},
                                   {EPS_FIRST, 1, 1, false},
                                   {UNCORRECTED, 1, 1, false},
                                   {LR_SCALE, 1, 1, false},
                                   {AVERAGE, 1, 1, false},
                                   {SKIP, 1, 1, true},
                                   {MULTIPLIER, 1, 1, false},
                                   {OWN_SCALE, 1, 1, false},
                                   {ZERO_GRAD, 1, 1, false},
                                   {CLIP, 1, 1, false},
                                   {CHECK_FINITE, 1, 1, false},
                                   {MANAGED_SCALE, 1, 1, false},
                                   {TENSOR_CLIP, 1, 1, true},
                                   {OFFLOAD, 1, 1, true},
                                   {AXES, 0, 0, false}};

struct choice open_choice(void) {
    struct choice choice;
    for (enum axis axis = CALL; axis < AXES; axis++)
        choice.of[axis] = UNCHOSEN;
    choice.of[BACKEND] = (int)device_options().backend;
    return choice;
}

bool can_be_asked(const struct choice *choice) {
    const int call = choice->of[CALL];
    if (call == UNCHOSEN)
        return true;
    for (enum axis axis = SKIP; axis <= MANAGED_SCALE; axis++)
        if (choice->of[axis] > 0 && call < (axis == MANAGED_SCALE ? STEP_CALL : FUSED_CALL))
            return false;
    return !(call < STEP_CALL &&
             (choice->of[STATE] == LIBRARYS_STATE || choice->of[OFFLOAD] > 0)) &&
           !(call == SPARSE_CALL && choice->of[GRADIENT] == WHOLE_GRADIENT) &&
           !(call == LINEAR_CALL && choice->of[GRADIENT] == LISTED_ROWS);
}

const char *describe(const struct choice *choice) {
    static char text[AXES * 32];
    char *end = text;
    for (enum axis axis = CALL; axis < AXES; axis++)
        if (choice->of[axis] != UNCHOSEN && *names[axis][choice->of[axis]])
            end = stpcpy(stpcpy(end, end == text ? "" : ", "), names[axis][choice->of[axis]]);
    return text;
}
