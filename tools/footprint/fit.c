/* The most exact settings that fit in a given memory. */
#include "fit.h"

#include "program.h"

/* From the most exact to the smallest. docs/footprint.md has the same list. */
static const struct format ladder[] = {
    {.moment1 = OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL},
    {.moment1 = OPTIM_FORMAT_BF16, OPTIM_FORMAT_BF16},
    {.master = OPTIM_MASTER_SPLIT8, OPTIM_FORMAT_BF16, OPTIM_FORMAT_BF16},
    {.master = OPTIM_MASTER_SPLIT8, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT},
    {.master = OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT},
    {.master = OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_BF16},
    {.master = OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT},
    {.master = OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT},
    {.master = OPTIM_MASTER_STOCHASTIC, OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT}};

static struct row row_for(const struct model *model, struct format format, struct setting setting,
                          bool amsgrad) {
    return (struct row){format, amsgrad, .sizes = predict(model, format, setting, amsgrad)};
}

struct row most_exact_fit(const struct model *model, struct format only, struct setting setting,
                          bool amsgrad, int64_t room) {
    const bool has_bf16 = only.dtype ? only.dtype == OPTIM_BF16 : model->by_dtype[OPTIM_BF16] > 0;
    const bool may_hold = !setting.in_backward && setting.ranks == 1;
    struct row best = {.sizes.of[DEVICE_BYTES] = INT64_MAX};
    for (int rung = 0; rung < COUNT_OF(ladder) && best.sizes.of[DEVICE_BYTES] > room; rung++) {
        struct format format = only;
        if (!only.master && has_bf16)
            format.master = ladder[rung].master;
        if (!only.moment1) {
            format.moment1 = ladder[rung].moment1;
            format.moment2 = ladder[rung].moment2;
        }
        /* The sums come on top of one gradient, so they cost more if one tensor is most of all. */
        for (int holds = 0; holds < 2 && best.sizes.of[DEVICE_BYTES] > room; holds++) {
            if (holds && may_hold && !only.grad_sum)
                format.grad_sum = ladder[rung].grad_sum;
            const struct row row = row_for(model, format, setting, amsgrad);
            if (row.sizes.of[DEVICE_BYTES] < best.sizes.of[DEVICE_BYTES])
                best = row;
        }
    }
    return best;
}
