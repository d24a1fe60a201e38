/* Looking for the cause of a mismatch. */
#include <stdio.h>
#include <string.h>

#include "core/fields.h"
#include "diagnosis.h"
#include "program.h"

static const struct suspect {
    struct change change;
    const char *if_off, *if_on; /* what the recorded run does, by the value that the trace gives */
} suspects[] = {
    {{.flag = "eps_before_correction"},
     "it adds eps before the bias correction, as Keras and SparseAdam do",
     "it adds eps after the bias correction, as PyTorch's Adam does"},
    {{.flag = "decoupled_decay"},
     "its weight decay is decoupled, as AdamW's is",
     "its weight decay is added to the gradient, as Adam's is"},
    {{.flag = "amsgrad"}, "it uses AMSGrad", "it does not use AMSGrad"},
    {{.flag = "no_bias_correction"}, "it has no bias correction", "it has a bias correction"},
    {{.flag = "maximize"}, "it climbs the gradient", "it descends the gradient"},
    {{.flag = "cautious_decay"},
     "its weight decay is cautious",
     "its weight decay is not cautious"},
    {{.steps_ahead = 1}, "its step count is ahead by one", NULL},
    {{.steps_ahead = -1}, "its step count is behind by one", NULL}};

_Static_assert(COUNT_OF(suspects) <= MOST_EXPLANATIONS, "there must be room for all");

/* The first of the tensors that it mends, or NULL unless it mends all. */
static const struct traced *mends(const struct replay *replay, const struct fit *fits,
                                  struct change change) {
    const struct traced *first = NULL;
    for (int i = 0; i < replay->trace->tensor_count; i++) {
        const struct traced *tensor = &replay->trace->tensors[i];
        struct findings unused = {0};
        if (fits[i].agrees)
            continue;
        if (tensor->first_step_count + change.steps_ahead < 0 ||
            !replay_tensor(replay, tensor, change, replay->host, 1, &unused).agrees)
            return NULL;
        first = first ? first : tensor;
    }
    return first;
}

int explain(const struct replay *replay, const struct fit *fits,
            struct explanation found[MOST_EXPLANATIONS]) {
    int count = 0;
    /* If the host agrees as it is, the fault is another target's, and no option's. */
    if (mends(replay, fits, (struct change){0}))
        return 0;
    for (const struct suspect *each = suspects; each < suspects + COUNT_OF(suspects); each++) {
        const struct traced *tensor = mends(replay, fits, each->change);
        const char *flag = each->change.flag;
        if (!tensor)
            continue;
        const bool is_on = flag && flag_of(replay->trace, tensor, flag);
        found[count++] = (struct explanation){
            flag ? flag : "start.step",
            flag ? !is_on : tensor->first_step_count + each->change.steps_ahead,
            is_on ? each->if_on : each->if_off};
    }
    return count;
}

static void hint_at_narrow_moments(const struct traced *tensor, struct hints *hints) {
    const struct entry *moment2 = tensor->results[AS_RECORDED][OF_MOMENT2];
    if (moment2 && moment2->dtype != OPTIM_F32 &&
        tensor->formats.moment2_format <= OPTIM_FORMAT_FULL)
        snprintf(hints->of[hints->count++], HINT_BYTES,
                 "Its moments are in %s, which loses small changes, and liboptim's are in f32. "
                 "Record the run with f32 weights.",
                 moment2->dtype_name);
}

static void hint_at_rounded_options(const struct traced *tensor, struct hints *hints) {
    for (int i = 0; tensor->results[IN_F64][OF_WEIGHTS] && group_fields[i].name; i++) {
        const struct entry *option = tensor->options[i];
        if (!option || group_fields[i].type != REAL || !is_real(option->dtype) ||
            option->dtype == OPTIM_F64)
            continue;
        snprintf(hints->of[hints->count++], HINT_BYTES,
                 "Its %s is in %s, which is too coarse for results in F64.", group_fields[i].name,
                 option->dtype_name);
        return;
    }
}

static void hint_at_defaults(const struct traced *tensor, struct hints *hints) {
    const optim_config defaults = OPTIM_ADAM_DEFAULTS;
    char list[HINT_BYTES / 2] = "";
    for (int i = 0; group_fields[i].name; i++) {
        const uint64_t bits = field_value(&group_fields[i], &defaults);
        double value = 0;
        if (group_fields[i].type != REAL || tensor->options[i] || bits == 0)
            continue;
        memcpy(&value, &bits, sizeof value);
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s = %g", *list ? ", " : "",
                 group_fields[i].name, value);
    }
    if (*list)
        snprintf(hints->of[hints->count++], HINT_BYTES,
                 "It leaves these options out, so the replay took the defaults: %s.", list);
}

struct hints hints_for(const struct traced *tensor) {
    struct hints hints = {0};
    hint_at_narrow_moments(tensor, &hints);
    hint_at_rounded_options(tensor, &hints);
    hint_at_defaults(tensor, &hints);
    return hints;
}
