#include "suite/combinations/refusals.h"

#define IS(value) (1U << (value))
#define IS_NOT(value) (~IS(value))
#define IS_SET IS(1)
#define IS_NOT_SET IS(0)

/* For the axes of formats. */
#define TYPE(value) IS((value)-1)
#define PLAIN_CODES (TYPE(OPTIM_FORMAT_8BIT) | TYPE(OPTIM_FORMAT_4BIT))
#define CODES (PLAIN_CODES | TYPE(OPTIM_FORMAT_8BIT_LINEAR) | TYPE(OPTIM_FORMAT_8BIT_AMSGRAD))
#define COMPACT (TYPE(OPTIM_FORMAT_BF16) | CODES)

#define UNSUPPORTED OPTIM_ERROR_UNSUPPORTED
#define INVALID OPTIM_ERROR_INVALID

#define MIXED_F64(...)                                                                             \
    {                                                                                              \
        "Only one of the weights and the gradient is f64.", {__VA_ARGS__}, UNSUPPORTED,            \
            "only one of dtype and grad_dtype is f64"                                              \
    }
#define COMPACT_F64(moment)                                                                        \
    {                                                                                              \
        "f64 weights have a moment in bf16, 8 bits or 4.",                                         \
            {[WEIGHT_TYPE] = TYPE(OPTIM_F64), [moment] = COMPACT}, UNSUPPORTED,                    \
            "f64 weights cannot have compact moments"                                              \
    }
#define CUT_BLOCKS(...)                                                                            \
    {                                                                                              \
        "A sparse tensor or a linear layer has a moment in 8 bits or 4, and rows whose width is "  \
        "no "                                                                                      \
        "multiple of 16.",                                                                         \
            {[WIDTH] = IS(ODD_WIDTH), __VA_ARGS__}, UNSUPPORTED, " moments need a multiple of 16"  \
    }
#define UNMEASURED(option)                                                                         \
    {                                                                                              \
        "`optim_apply_linear` is called with `max_grad_norm`, `check_finite` or a managed loss "   \
        "scale.",                                                                                  \
            {[CALL] = IS(LINEAR_CALL), [option] = IS_SET}, UNSUPPORTED,                            \
            "needs a measurement of all gradients"                                                 \
    }

#define NARROW_M [MOMENT1] = CODES
#define NARROW_V [MOMENT2] = CODES

const struct refusal refusals[] = {
    MIXED_F64([WEIGHT_TYPE] = TYPE(OPTIM_F64), [GRAD_TYPE] = ~TYPE(OPTIM_F64)),
    MIXED_F64([WEIGHT_TYPE] = ~TYPE(OPTIM_F64), [GRAD_TYPE] = TYPE(OPTIM_F64)),
    COMPACT_F64(MOMENT1),
    COMPACT_F64(MOMENT2),
    {"f32 or f64 weights have an f32 master.",
     {[WEIGHT_TYPE] = TYPE(OPTIM_F32) | TYPE(OPTIM_F64), [MASTER] = TYPE(OPTIM_MASTER_F32)},
     UNSUPPORTED,
     "the weights are not 16-bit"},
    {"Weights that are not bf16 have a split master or stochastic rounding.",
     {[WEIGHT_TYPE] = ~TYPE(OPTIM_BF16),
      [MASTER] = ~(TYPE(OPTIM_MASTER_NONE) | TYPE(OPTIM_MASTER_F32))},
     UNSUPPORTED,
     "the weights are not bf16"},
    {"There is no first moment, though beta1 is above 0.",
     {[MOMENT1] = TYPE(OPTIM_FORMAT_NONE), [NO_BETA1] = IS_NOT_SET},
     INVALID,
     "moment1_format is OPTIM_FORMAT_NONE"},
    {"There is no second moment.", {[MOMENT2] = TYPE(OPTIM_FORMAT_NONE)}, INVALID, "Adam needs v"},
    {"`8BIT_AMSGRAD` is named for m.",
     {[MOMENT1] = TYPE(OPTIM_FORMAT_8BIT_AMSGRAD)},
     INVALID,
     "holds only v"},
    {"`8BIT_LINEAR` is named for v.",
     {[MOMENT2] = TYPE(OPTIM_FORMAT_8BIT_LINEAR)},
     INVALID,
     "holds only m"},
    {"AMSGrad is on, and a v of your own is named `8BIT` or `4BIT` instead of `8BIT_AMSGRAD`.",
     {[MOMENT2] = PLAIN_CODES, [AMSGRAD] = IS_SET, [STATE] = IS(CALLERS_STATE)},
     UNSUPPORTED,
     "set moment2_format"},
    {"AMSGrad is off, and a v of your own is named `8BIT_AMSGRAD`.",
     {[MOMENT2] = TYPE(OPTIM_FORMAT_8BIT_AMSGRAD),
      [AMSGRAD] = IS_NOT_SET,
      [STATE] = IS(CALLERS_STATE)},
     UNSUPPORTED,
     "set moment2_format"},
    CUT_BLOCKS(NARROW_M, [SPARSITY] = IS_NOT(OPTIM_DENSE)),
    CUT_BLOCKS(NARROW_V, [SPARSITY] = IS_NOT(OPTIM_DENSE)),
    CUT_BLOCKS(NARROW_M, [CALL] = IS(LINEAR_CALL)),
    CUT_BLOCKS(NARROW_V, [CALL] = IS(LINEAR_CALL)),
    {"A dense tensor is given `rows`.",
     {[GRADIENT] = IS(LISTED_ROWS), [SPARSITY] = IS(OPTIM_DENSE)},
     INVALID,
     "rows are given, but sparsity is OPTIM_DENSE"},
    {"A tensor whose rows have their own step counts is given a dense gradient.",
     {[GRADIENT] = IS(WHOLE_GRADIENT),
      [SPARSITY] = IS(OPTIM_SPARSE_LAZY_PER_ROW),
      [CALL] = IS_NOT(LINEAR_CALL)},
     UNSUPPORTED,
     "rows have their own step counts"},
    {"The step options have a `loss_scale`, though the optimizer manages one.",
     {[OWN_SCALE] = IS_SET, [MANAGED_SCALE] = IS_SET},
     INVALID,
     "the optimizer manages the scale"},
    {"`optim_apply_linear` is called on a GPU.",
     {[CALL] = IS(LINEAR_CALL), [BACKEND] = IS(OPTIM_BACKEND_CUDA)},
     UNSUPPORTED,
     "needs a CPU context"},
    {"`optim_apply_linear` is called for f64 weights.",
     {[CALL] = IS(LINEAR_CALL), [WEIGHT_TYPE] = TYPE(OPTIM_F64)},
     UNSUPPORTED,
     "cannot step an f64 tensor"},
    {"`optim_apply_linear` is called for a sparse tensor.",
     {[CALL] = IS(LINEAR_CALL), [SPARSITY] = IS_NOT(OPTIM_DENSE)},
     UNSUPPORTED,
     "cannot step a sparse tensor"},
    UNMEASURED(CLIP),
    UNMEASURED(CHECK_FINITE),
    UNMEASURED(MANAGED_SCALE),
    {"`optim_apply_linear` is called with `max_tensor_norm` or `max_norm_ratio`.",
     {[CALL] = IS(LINEAR_CALL), [TENSOR_CLIP] = IS_SET},
     UNSUPPORTED,
     "its group clips each tensor"},
    {0}};

bool applies(const struct refusal *refusal, const struct choice *choice) {
    for (enum axis axis = CALL; axis < AXES; axis++)
        if (refusal->when[axis] &&
            (choice->of[axis] == UNCHOSEN || !(refusal->when[axis] & IS(choice->of[axis]))))
            return false;
    return true;
}

int reasons_against(const struct choice *choice) {
    int count = 0;
    for (const struct refusal *refusal = refusals; refusal->status; refusal++)
        count += applies(refusal, choice);
    return count;
}

const char *support_for(const struct choice *partial) {
    if (!can_be_asked(partial))
        return "-";
    return reasons_against(partial) ? "no" : "yes";
}
