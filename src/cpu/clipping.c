#include "cpu/clipping.h"

#include "fused/fp_mode.h"

/* Not inlined, so that none of its arithmetic moves across a change of mode. */
static __attribute__((noinline)) void clip_each(struct backend_view *view,
                                                const struct work_list *work) {
    struct control *control = control_of(view);
    for (int32_t item = 0; item < items_in(work); item++) {
        const int32_t slot = slot_of_item(work, item);
        if (!is_clipped_alone(view, slot))
            continue;
        if (is_skipped(view, slot)) {
            control->tensors_skipped++;
            control->newly_skipped++;
            continue;
        }
        const struct device_tensor *tensor = &view->tensors[slot];
        struct tensor_scratch *scratch = scratch_of(view, slot);
        struct decision own = control->decision;
        control->tensors_clipped +=
            clip_tensor(tensor, &view->configs[tensor->group], measurement_of(tensor, scratch),
                        &work->settings, &own);
        scratch->grad_factor = own.grad_factor;
    }
}

void cpu_clip_tensors(struct backend_view *view, const struct work_list *work) {
    if (view->clipping_groups == 0 || control_of(view)->decision.skip_reasons)
        return;
    const fp_mode callers_mode = fp_mode_enter(false);
    clip_each(view, work);
    fp_mode_restore(&callers_mode);
}
