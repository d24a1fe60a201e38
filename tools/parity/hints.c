#include "hints.h"

#include <stdio.h>
#include <string.h>

#include "core/fields.h"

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
