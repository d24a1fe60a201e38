#include "dist/short_list.h"

#include "base/error.h"
#include "core/step/work.h"

void open_list(struct short_list *list, const optim_optimizer *opt, const uint32_t *skip_reasons) {
    list->work.settings = work_of(opt)->settings;
    list->work.settings.skip = NULL;
    list->work.settings.ranks_skip_reasons = skip_reasons;
    list->work.settings.zero_grad = false;
    empty_list(list);
}

void empty_list(struct short_list *list) {
    list->work = (struct work_list){.settings = list->work.settings,
                                    .slices = list->slices,
                                    .grains_before = list->grains_before,
                                    .sparse = &list->rows};
}

void list_rows(struct short_list *list, const optim_optimizer *opt, struct sparse_item rows) {
    empty_list(list);
    list->rows = rows;
    list->work.sparse_count = 1;
    list->work.measured_chunk_count =
        (int32_t)chunks_in(rows.count * tensor_at(opt, rows.slot)->row_width);
}

optim_status measure_list(struct short_list *list, optim_optimizer *opt, optim_measurement *sum) {
    TRY(begin_work(opt, &list->work));
    return measure_work(opt, &list->work, true, sum);
}

optim_status apply_list(struct short_list *list, optim_optimizer *opt,
                        const optim_measurement *measurement) {
    TRY(begin_work(opt, &list->work));
    return apply_work(opt, &list->work, measurement);
}
