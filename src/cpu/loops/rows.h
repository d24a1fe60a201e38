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

struct sweep {
    const struct device_tensor *tensor;
    const struct sparse_item *item;
    const struct coefficients *coefficients;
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

LANEWISE void zero_entries(const struct sweep *sweep, int64_t entry, int64_t end) {
    for (; sweep->coefficients->zeroes_grad && entry < end; entry++)
        memset(values_of(sweep->item, sweep->tensor, entry, 0), 0,
               (size_t)bytes_of_elements(sweep->layout, GRAD, sweep->tensor->row_width));
}

/* The first columns of an entry's weights and state. */
LANEWISE void prefetch_row(const struct sweep *sweep, int64_t entry, int64_t columns) {
    const int64_t first = (int64_t)sweep->item->sorted[entry].key * sweep->tensor->row_width;
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (b != GRAD && uses(sweep->layout, b))
            prefetch_elements(sweep->tensor->buffers.of[b] +
                                  offset_of_element(sweep->layout, b, first),
                              b, columns, sweep->layout);
}

/* Entries [entry, end) have the same row. Each stands in for the prefetch, `lead` entries on, that
 * it would have made if it had a row of its own. Returns the entry that is left for the last. */
LANEWISE int64_t prefetch_for_repeats(const struct sweep *sweep, int64_t entry, int64_t end,
                                      int64_t lead) {
    const int64_t last = lesser(end - 1 + lead, sweep->item->count - 1);
    for (int64_t later = entry + lead > end ? entry + lead : end; later < last; later++)
        if (leads_row(sweep->item, later))
            prefetch_row(sweep, later, lesser(sweep->tensor->row_width, MOST_PREFETCHED_COLUMNS));
    return last;
}

LANEWISE void update_repeated_row(const struct sweep *sweep, int64_t entry, int64_t end) {
    const struct sparse_item *item = sweep->item;
    const int64_t width = sweep->tensor->row_width;
    const int64_t last = prefetch_for_repeats(sweep, entry, end, ROWS_AHEAD);
    struct layout merged = sweep->layout;
    merged.grad = DTYPE;
    struct row_tile tile;
    for (int64_t column = 0; column < width; column += ROW_TILE_ELEMENTS) {
        const int64_t count = lesser(width - column, ROW_TILE_ELEMENTS);
        struct buffers at = advanced(buffers_of_entry(sweep, entry), sweep->layout, column);
        at.of[GRAD] = tile.values;
        merge(tile.values, &(struct row_part){sweep->tensor, item, entry, end, column, count});
        update(&(struct run){at, advanced(buffers_of_entry(sweep, last), sweep->layout, column),
                             count, merged, false},
               sweep->coefficients);
    }
    zero_entries(sweep, entry, end);
}

LANEWISE void sweep_rows(const struct sweep *sweep, int64_t entry, int64_t end) {
    const struct sparse_item *item = sweep->item;
    while (entry < end) {
        if (entry + 1 == end || leads_row(item, entry + 1)) {
            update(&(struct run){buffers_of_entry(sweep, entry),
                                 buffers_of_entry(sweep, entry_ahead(item, entry)),
                                 sweep->tensor->row_width, sweep->layout, false},
                   sweep->coefficients);
            entry++;
        } else {
            const int64_t after = end_of_row(item, entry);
            update_repeated_row(sweep, entry, after);
            entry = after;
        }
    }
}

/* Adds an entry of a repeated row to the row's sum. */
LANEWISE void add_entry(char *sum, bool is_first, char *grad, const struct buffers *ahead,
                        int64_t width, struct layout layout, bool zeroes_grad) {
    for (int64_t line = 0; line < width; line += LINE_ELEMENTS) {
        prefetch_elements_of(ahead, line, LINE_ELEMENTS, layout);
        UNROLLED
        for (int64_t k = 0, i = line; k < LINE_VECTORS; k++, i += LANES) {
            const reals g = load_grad(grad, i, layout);
            store_reals(sum, i, is_first ? g : add(load_reals(sum, i), g));
            if (zeroes_grad)
                store_zeros(DTYPE, grad, i);
        }
    }
}

/* For a constant layout, and rows of whole lines that fit a tile. Every entry prefetches a later
 * one, so that memory stays busy while a repeated row is summed. */
LANEWISE void sweep_entries(const struct sweep *sweep, int64_t entry, int64_t end,
                            const struct rule *rule) {
    const struct sparse_item *item = sweep->item;
    const struct layout layout = sweep->layout;
    const int64_t width = sweep->tensor->row_width;
    struct row_tile sum;
    for (bool leads = true; entry < end; entry++) {
        struct buffers at = buffers_of_entry(sweep, entry);
        const struct buffers ahead = buffers_of_entry(sweep, entry_ahead(item, entry));
        const bool ends = !is_of_row(item, entry + 1, item->sorted[entry].key);
        if (__builtin_expect(!(leads & ends), 0)) {
            add_entry(sum.values, leads, at.of[GRAD], &ahead, width, layout, rule->zeroes_grad);
            leads = ends;
            if (!ends)
                continue;
            at.of[GRAD] = sum.values;
        }
        update_lines(at, ahead, width, layout, rule);
        /* With its stamp, the row has had its average started. */
        for (int64_t i = 0; layout.ema && i < width; i += LANES)
            update_ema_lanes(&at, i, layout, splat((real)sweep->coefficients->ema_share));
    }
}

/* A prefetch holds up what follows it until its page has been looked up, so the fewer instructions
 * a row takes, the more look-ups overlap. The loop gets copies, which no store can change, and the
 * usual step has a loop that tests no flag. */
LANEWISE void sweep_full_rows(struct device_tensor tensor, struct sparse_item item, int64_t first,
                              int64_t end, const struct coefficients *coefficients, bool amsgrad,
                              bool ema) {
    struct layout layout = full_layout(amsgrad);
    layout.ema = ema;
    const struct sweep sweep = {&tensor, &item, coefficients, layout};
    struct rule rule = plain_rule_from(coefficients, layout);
    rule.is_cautious = false;
    if (!amsgrad && !ema && !rule.couples_decay && !rule.zeroes_grad) {
        rule.couples_decay = rule.zeroes_grad = false;
        sweep_entries(&sweep, first, end, &rule);
    } else {
        sweep_entries(&sweep, first, end, &rule);
    }
}

#ifdef PACKED_PRIMITIVES

/* One short row would keep each stage waiting for the last, so a batch takes several. */
static __attribute__((noinline)) void sweep_rows_in_stages(const struct sweep *sweep, int64_t entry,
                                                           int64_t end) {
    const struct device_tensor *tensor = sweep->tensor;
    const struct sparse_item *item = sweep->item;
    const int64_t width = tensor->row_width, most_rows = BATCH_ELEMENTS / width;
    const int64_t lead = ROWS_AHEAD + most_rows - 1;
    float merged[BATCH_ELEMENTS];
    struct batch batch;
    start_batches(&batch, &tensor->buffers, sweep->layout, sweep->coefficients);
    batch.stretch_lines = width / PACKED_ELEMENTS;
    while (entry < end) {
        const int64_t start = entry;
        int64_t rows = 0;
        for (; rows < most_rows && entry < end; rows++) {
            const int64_t after = end_of_row(item, entry);
            const int64_t ahead = prefetch_for_repeats(sweep, entry, after, lead);
            /* The stages ask for a row's buffers far apart, and would wait for each page to be
             * looked up in turn. Here the look-ups overlap. */
            prefetch_row(sweep, ahead, 1);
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
        sweep_rows_in_stages(&(struct sweep){tensor, item, coefficients, own}, first, end);
        return;
    }
#endif
    if (!same_layout(own, full_layout(own.amsgrad)) ||
        (own.ema && (own.amsgrad || !has_stamps(tensor))) || !is_plain(coefficients) ||
        coefficients->is_cautious || tensor->row_width % LINE_ELEMENTS != 0 ||
        tensor->row_width > ROW_TILE_ELEMENTS)
        sweep_rows(&(struct sweep){tensor, item, coefficients, own}, first, end);
    else if (own.amsgrad)
        sweep_full_rows(*tensor, *item, first, end, coefficients, true, false);
    else if (own.ema)
        sweep_full_rows(*tensor, *item, first, end, coefficients, false, true);
    else
        sweep_full_rows(*tensor, *item, first, end, coefficients, false, false);
}
