/* Merging and updating the rows of a sparse gradient.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

enum { MOST_PREFETCHED_COLUMNS = 512 / sizeof(real) };

LANEWISE void prefetch_elements(const char *from, int buffer, int64_t count, struct layout layout) {
    for (int64_t byte = 0; byte < bytes_of_elements(layout, buffer, count);
         byte += CACHE_LINE_BYTES)
        __builtin_prefetch(from + byte);
}

LANEWISE void merge_as(int dtype, char *values, const struct row_part *part) {
    const struct layout layout = layout_of_grad(dtype);
    const struct row_part row = *part;
    const int64_t row_bytes = row.tensor->row_width * dtype_bytes(dtype);
    const char *grads = row.item->values + row.column * dtype_bytes(dtype);
    const struct keyed *sorted = row.item->sorted;
    for (int64_t entry = row.entry; entry < row.end; entry++) {
        const char *grad = grads + (int64_t)sorted[entry].value * row_bytes;
        prefetch_elements(grads + (int64_t)sorted[entry_ahead(row.item, entry)].value * row_bytes,
                          GRAD, row.count, layout);
        for (int64_t i = 0; i < row.count; i += LANES) {
            const reals g = i + LANES <= row.count ? load_grad(grad, i, layout)
                                                   : load_last_grad(grad, i, row.count, layout);
            store_reals(values, i, entry == row.entry ? g : add(load_reals(values, i), g));
        }
    }
}

static void merge(char *values, const struct row_part *part) {
    if (part->item->grad_dtype == DTYPE)
        merge_as(DTYPE, values, part);
    else if (part->item->grad_dtype == OPTIM_BF16)
        merge_as(OPTIM_BF16, values, part);
    else
        merge_as(OPTIM_F16, values, part);
}

/* With a rule, the layout is a constant and the rows are whole lines. */
struct sweep {
    const struct device_tensor *tensor;
    const struct sparse_item *item;
    const struct coefficients *coefficients;
    const struct rule *rule;
    struct layout layout;
};

LANEWISE struct buffers buffers_of_entry(const struct sweep *sweep, int64_t entry) {
    const struct keyed listed = sweep->item->sorted[entry];
    const int64_t width = sweep->tensor->row_width;
    struct layout in_table = sweep->layout;
    in_table.grad = NO_GRAD;
    struct buffers row = advanced(sweep->tensor->buffers, in_table, (int64_t)listed.key * width);
    row.of[GRAD] =
        sweep->item->values + offset_of_element(sweep->layout, GRAD, (int64_t)listed.value * width);
    return row;
}

LANEWISE void update_in_row(const struct sweep *sweep, struct buffers at, struct buffers next,
                            int64_t count, struct layout layout) {
    if (!sweep->rule) {
        update(&(struct run){at, next, count, layout, false}, sweep->coefficients);
        return;
    }
    update_lines(at, next, count, layout, sweep->rule);
    /* With its stamp, the row has had its average started. */
    for (int64_t i = 0; layout.ema && i < count; i += LANES)
        update_ema_lanes(&at, i, layout, splat((real)sweep->coefficients->ema_share));
}

LANEWISE void zero_entries(const struct sweep *sweep, int64_t entry, int64_t end) {
    for (; sweep->coefficients->zeroes_grad && entry < end; entry++)
        memset(values_of(sweep->item, sweep->tensor, entry, 0), 0,
               (size_t)bytes_of_elements(sweep->layout, GRAD, sweep->tensor->row_width));
}

/* Entries [entry, end) have the same row. Each stands in for the prefetch that it would have made
 * if it had a row of its own. */
LANEWISE void update_repeated_row(const struct sweep *sweep, int64_t entry, int64_t end) {
    const struct sparse_item *item = sweep->item;
    const int64_t width = sweep->tensor->row_width, last = entry_ahead(item, end - 1);
    struct layout merged = sweep->layout;
    merged.grad = DTYPE;
    for (int64_t later = entry + ROWS_AHEAD > end ? entry + ROWS_AHEAD : end; later < last;
         later++) {
        const struct buffers row = buffers_of_entry(sweep, later);
        UNROLLED
        for (int b = 0; b < MOMENT1_BASES; b++)
            if (b != GRAD)
                prefetch_elements(row.of[b], b, lesser(width, MOST_PREFETCHED_COLUMNS), merged);
    }
    struct row_tile tile;
    for (int64_t column = 0; column < width; column += ROW_TILE_ELEMENTS) {
        const int64_t count = lesser(width - column, ROW_TILE_ELEMENTS);
        struct buffers at = advanced(buffers_of_entry(sweep, entry), sweep->layout, column);
        at.of[GRAD] = tile.values;
        const struct row_part part = {sweep->tensor, item, entry, end, column, count};
        if (sweep->rule)
            merge_as(DTYPE, tile.values, &part);
        else
            merge(tile.values, &part);
        update_in_row(sweep, at, advanced(buffers_of_entry(sweep, last), sweep->layout, column),
                      count, merged);
    }
    zero_entries(sweep, entry, end);
}

LANEWISE void sweep_rows(const struct sweep *sweep, int64_t entry, int64_t end) {
    const struct sparse_item *item = sweep->item;
    while (entry < end) {
        if (entry + 1 == end || leads_row(item, entry + 1)) {
            update_in_row(sweep, buffers_of_entry(sweep, entry),
                          buffers_of_entry(sweep, entry_ahead(item, entry)),
                          sweep->tensor->row_width, sweep->layout);
            entry++;
        } else {
            const int64_t after = end_of_row(item, entry);
            update_repeated_row(sweep, entry, after);
            entry = after;
        }
    }
}

/* The fewer instructions a row takes, the more of its misses overlap. So the loop gets copies,
 * which no store can change. */
LANEWISE void sweep_full_rows(struct device_tensor tensor, struct sparse_item item, int64_t first,
                              int64_t end, const struct coefficients *coefficients, bool amsgrad,
                              bool ema) {
    struct layout layout = full_layout(amsgrad);
    layout.ema = ema;
    struct rule rule = plain_rule_from(coefficients, layout);
    rule.is_cautious = false;
    sweep_rows(&(struct sweep){&tensor, &item, coefficients, &rule, layout}, first, end);
}

#ifdef PACKED_PRIMITIVES

/* One short row would keep each stage waiting for the last, so a batch takes several. */
static __attribute__((noinline)) void sweep_rows_in_stages(const struct sweep *sweep, int64_t entry,
                                                           int64_t end) {
    const struct device_tensor *tensor = sweep->tensor;
    const struct sparse_item *item = sweep->item;
    const int64_t width = tensor->row_width, most_rows = BATCH_ELEMENTS / width;
    const int64_t lead = ROWS_AHEAD + lesser(end - entry, most_rows) - 1;
    float merged[BATCH_ELEMENTS];
    struct batch batch;
    start_batches(&batch, &tensor->buffers, sweep->layout, sweep->coefficients);
    batch.stretch_lines = width / PACKED_ELEMENTS;
    for (int64_t ahead = entry; entry < end;) {
        const int64_t start = entry;
        int64_t rows = 0;
        for (; rows < most_rows && entry < end; rows++) {
            const int64_t after = end_of_row(item, entry);
            ahead = end_of_row(item, ahead);
            ahead = lesser(ahead > entry + lead ? ahead : entry + lead, item->count - 1);
            struct stretch *row = &batch.stretches[rows];
            *row = (struct stretch){(int64_t)item->sorted[entry].key * width,
                                    (int64_t)item->sorted[ahead].key * width,
                                    values_of(item, tensor, entry, 0),
                                    values_of(item, tensor, ahead, 0), item->grad_dtype};
            if (after > entry + 1) {
                row->grad = (char *)&merged[rows * width];
                row->grad_dtype = DTYPE;
                merge(row->grad, &(struct row_part){tensor, item, entry, after, 0, width});
            }
            entry = after;
        }
        batch.stretch_count = rows;
        update_batch(&batch);
        zero_entries(sweep, start, entry);
    }
}

#endif

static void update_rows(const struct device_tensor *tensor, const struct sparse_item *item,
                        int64_t first, int64_t end, const struct coefficients *coefficients) {
    const struct layout own = with_grad_dtype(tensor->layout, item->grad_dtype);
#ifdef PACKED_PRIMITIVES
    if (has_stages(own, coefficients) && tensor->row_width <= BATCH_ELEMENTS &&
        tensor->row_width % BLOCK_ELEMENTS == 0) {
#ifdef NARROWER_LOOPS
        if (tensor->row_width % PACKED_ELEMENTS != 0) {
            NARROWER_LOOPS.update_rows(tensor, item, first, end, coefficients);
            return;
        }
#endif
        sweep_rows_in_stages(&(struct sweep){tensor, item, coefficients, NULL, own}, first, end);
        return;
    }
#endif
    if (!same_layout(own, full_layout(own.amsgrad)) ||
        (own.ema && (own.amsgrad || !has_stamps(tensor))) || !is_plain(coefficients) ||
        coefficients->is_cautious || tensor->row_width % LINE_ELEMENTS != 0)
        sweep_rows(&(struct sweep){tensor, item, coefficients, NULL, own}, first, end);
    else if (own.amsgrad)
        sweep_full_rows(*tensor, *item, first, end, coefficients, true, false);
    else if (own.ema)
        sweep_full_rows(*tensor, *item, first, end, coefficients, false, true);
    else
        sweep_full_rows(*tensor, *item, first, end, coefficients, false, false);
}
