/* The build defines ISA_HEADER, PRECISION, and LOOPS as the name of the table at the end. */
#include "cpu/loops.h"

#include ISA_HEADER

#include "fused/update.h"

enum {
    DTYPE = IS_F64 ? OPTIM_F64 : OPTIM_F32,
    /* In f32 this is also a block. */
    LINE_ELEMENTS = CACHE_LINE_BYTES / sizeof(real),
    LINE_VECTORS = LINE_ELEMENTS / LANES,
    BATCH_LINES = 16,
    /* The hardware prefetcher stops at each page, and knows nothing of the next tensor. */
    PREFETCH_ELEMENTS = 512 / sizeof(real),
    /* The hardware gets no hold on a run this short, so the whole of the next is prefetched. */
    SHORT_RUN_ELEMENTS = PAGE_BYTES / sizeof(real),
    /* A single stream needs as many lines under way as the update has in all. */
    MEASURE_PREFETCH_BYTES = 4096
};

#if PRECISION == 32
/* Four blocks share one search. Each gives the larger_halves of its levels. */
LANEWISE void find_four_bases(const words highest[4], uint32_t bases[4]) {
    const words four = bases_for(largest_halves_of_four(highest));
    memcpy(bases, &four, 4 * sizeof *bases);
}
#endif

/* Stores the 8-bit moments of up to BATCH_LINES blocks from element `i` on, if the layout has any. */
LANEWISE void finish_blocks(const struct buffers *at, int64_t i, int64_t blocks,
                            struct layout layout, struct levels levels[][LINE_VECTORS]) {
#if PRECISION == 32
    if (!has_blocks(layout))
        return;
    uint32_t bases[BATCH_LINES];
    ROLLED
    for (int64_t first = 0; first < blocks; first += 4) {
        words highest[4];
        UNROLLED
        for (int k = 0; k < 4; k++) {
            const struct levels *block = levels[lesser(first + k, blocks - 1)];
            highest[k] = block[0].both;
            UNROLLED
            for (int vector = 1; vector < LINE_VECTORS; vector++)
                highest[k] = larger_halves(highest[k], block[vector].both);
        }
        find_four_bases(highest, &bases[first]);
    }
    ROLLED
    for (int64_t block = 0; block < blocks; block++) {
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            store_codes(at, i + block * LINE_ELEMENTS + k * LANES, layout, levels[block][k],
                        bases[block]);
    }
#else
    (void)at, (void)i, (void)blocks, (void)layout, (void)levels;
#endif
}

LANEWISE void prefetch_line(const struct buffers *ahead, int64_t i, struct layout layout) {
    UNROLLED
    for (int b = 0; b < MOMENT1_BASES; b++)
        if (uses(layout, b))
            __builtin_prefetch((const void *)((uintptr_t)ahead->of[b] +
                                              (uintptr_t)offset_of_element(layout, b, i)));
}

LANEWISE void update_line(const struct buffers *at, const struct buffers *ahead, int64_t i,
                          struct layout layout, const struct rule *rule,
                          struct levels levels[LINE_VECTORS]) {
    prefetch_line(ahead, i, layout);
    UNROLLED
    for (int64_t k = 0; k < LINE_VECTORS; k++)
        levels[k] = update_lanes(at, i + k * LANES, layout, rule);
}

/* Updates `count` elements, a whole number of lines, while it prefetches as many. Blocks are
 * finished in a loop of their own: one chain of dependent instructions for both halves would be too
 * long for the CPU to overlap with the next. */
LANEWISE void update_lines(struct buffers at, struct buffers ahead, int64_t count,
                           struct layout layout, const struct rule *rule) {
    const int64_t lines = count / LINE_ELEMENTS;
    struct levels levels[BATCH_LINES][LINE_VECTORS];
    for (int64_t line = 0; !has_blocks(layout) && line < lines; line++)
        update_line(&at, &ahead, line * LINE_ELEMENTS, layout, rule, levels[0]);
    for (int64_t first = 0; has_blocks(layout) && first < lines; first += BATCH_LINES) {
        const int64_t batch = lesser(lines - first, BATCH_LINES);
        ROLLED
        for (int64_t k = 0; k < batch; k++)
            update_line(&at, &ahead, (first + k) * LINE_ELEMENTS, layout, rule, levels[k]);
        finish_blocks(&at, first * LINE_ELEMENTS, batch, layout, levels);
    }
}

#ifdef COMPACT_HEADER
#include COMPACT_HEADER
#endif

/* Returns how many elements it did. Only a hot layout's loop may leave some. */
LANEWISE int64_t update_part(struct buffers at, struct buffers ahead, int64_t count,
                             struct layout layout, bool is_hot, const struct rule *rule) {
#ifdef COMPACT_HEADER
    if (is_hot && has_compact_moments(layout))
        return update_compact_lines(at, ahead, count, layout, rule);
#else
    (void)is_hot;
#endif
    update_lines(at, ahead, count, layout, rule);
    return count;
}

/* The same for the start of a run, whose last part prefetches the start of the next. */
LANEWISE int64_t update_whole_lines(const struct run *run, int64_t count, struct layout layout,
                                    bool is_hot, const struct rule *rule) {
    const int64_t distance = (int64_t)PREFETCH_ELEMENTS * (has_compact_moments(layout) ? 4 : 1);
    const int64_t last_part = count <= SHORT_RUN_ELEMENTS ? count : distance;
    struct buffers at = run->buffers;
    struct buffers ahead = advanced(at, layout, last_part);
    int64_t part = count - last_part;
    ROLLED
    for (int pass = 0; pass < 2; pass++) {
        const int64_t done = update_part(at, ahead, part, layout, is_hot, rule);
        if (done < part)
            return pass * (count - last_part) + done;
        at = advanced(at, layout, part);
        ahead = run->next;
        part = last_part;
    }
    return count;
}

static __attribute__((noinline)) void update_any_layout(const struct run *run, int64_t count,
                                                        const struct coefficients *coefficients) {
    const struct rule rule = rule_from(coefficients);
    update_whole_lines(run, count, run->layout, false, &rule);
}

/* Less than a line goes through a padded copy, so nothing past a buffer's end is touched. */
static __attribute__((noinline)) void update_tail(const struct run *run, int64_t first,
                                                  const struct coefficients *coefficients) {
    _Alignas(CACHE_LINE_BYTES) char padded[BUFFER_KINDS][CACHE_LINE_BYTES] = {{0}};
    const struct buffers tail = advanced(run->buffers, run->layout, first);
    struct run copy = *run;
    copy.buffers.noise_position = tail.noise_position;
    size_t bytes[BUFFER_KINDS];
    for (int b = 0; b < BUFFER_KINDS; b++) {
        bytes[b] = (size_t)bytes_of_elements(run->layout, b, run->count - first);
        copy.buffers.of[b] = padded[b];
        if (bytes[b])
            memcpy(padded[b], tail.of[b], bytes[b]);
    }
    update_any_layout(&copy, LINE_ELEMENTS, coefficients);
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_written(run->layout, b, coefficients->zeroes_grad))
            memcpy(tail.of[b], padded[b], bytes[b]);
}

/* What the specialized loops leave out, since it is rare. */
LANEWISE bool is_plain(const struct coefficients *coefficients) {
    return !coefficients->shifts_grad && !coefficients->forgets_moment1;
}

LANEWISE struct rule plain_rule_from(const struct coefficients *coefficients) {
    struct rule rule = rule_from(coefficients);
    /* Hiding where the constants came from keeps GCC from working them out again for each line. */
    __asm__("" : "+m"(rule));
    rule.shifts_grad = rule.forgets_moment1 = false;
    return rule;
}

LANEWISE struct layout specialized_layout(int index) {
    return IS_F64 ? uniform_layout(OPTIM_F64, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, index)
                  : hot_layout(index);
}

/* Returns how many elements a specialized loop did. */
LANEWISE int64_t update_hot_layout(const struct run *run, int64_t count,
                                   const struct coefficients *coefficients) {
    if (!is_plain(coefficients))
        return 0;
    const struct rule rule = plain_rule_from(coefficients);
    int64_t done = 0;
    bool found = false;
    UNROLLED
    for (int index = 0; index < (IS_F64 ? 2 : HOT_LAYOUTS); index++) {
        if (!found && same_layout(run->layout, specialized_layout(index))) {
            done = update_whole_lines(run, count, specialized_layout(index), true, &rule);
            found = true;
        }
    }
    return done;
}

static void update(const struct run *run, const struct coefficients *coefficients) {
    const int64_t whole = run->count - run->count % LINE_ELEMENTS;
    const int64_t done = whole > 0 ? update_hot_layout(run, whole, coefficients) : 0;
    if (done < whole) {
        struct run rest = *run;
        rest.buffers = advanced(run->buffers, run->layout, done);
        update_any_layout(&rest, whole - done, coefficients);
    }
    if (whole < run->count)
        update_tail(run, whole, coefficients);
}

/* Lanes past the gradient's end are zero. */
LANEWISE reals load_last_grad(const char *grad, int64_t first, int64_t end, struct layout layout) {
    const int width = element_bytes(layout, GRAD);
    _Alignas(VECTOR_BYTES) char padded[VECTOR_BYTES] = {0};
    memcpy(padded, grad + first * width, (size_t)((end - first) * width));
    return load_grad(padded, 0, layout);
}

LANEWISE void prefetch_elements(const char *from, int buffer, int64_t count, struct layout layout) {
    for (int64_t byte = 0; byte < bytes_of_elements(layout, buffer, count);
         byte += CACHE_LINE_BYTES)
        __builtin_prefetch(from + byte);
}

LANEWISE void merge_as(int dtype, char *values, const struct row_part *part) {
    const struct layout layout = layout_of_grad(dtype);
    const struct row_part row = *part;
    const int64_t row_bytes = row.slot->row_width * dtype_bytes(dtype);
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
    if (part->slot->layout.grad == DTYPE)
        merge_as(DTYPE, values, part);
    else if (part->slot->layout.grad == OPTIM_BF16)
        merge_as(OPTIM_BF16, values, part);
    else
        merge_as(OPTIM_F16, values, part);
}

/* With a rule, the layout is a constant and the rows are whole lines. */
struct sweep {
    const struct slot *slot;
    const struct sparse_item *item;
    const struct coefficients *coefficients;
    const struct rule *rule;
    struct layout layout;
};

LANEWISE struct buffers buffers_of_entry(const struct sweep *sweep, int64_t entry) {
    const struct keyed listed = sweep->item->sorted[entry];
    const int64_t width = sweep->slot->row_width;
    struct layout in_table = sweep->layout;
    in_table.grad = NO_GRAD;
    struct buffers row = advanced(sweep->slot->buffers, in_table, (int64_t)listed.key * width);
    row.of[GRAD] =
        sweep->item->values + offset_of_element(sweep->layout, GRAD, (int64_t)listed.value * width);
    return row;
}

LANEWISE void update_in_row(const struct sweep *sweep, struct buffers at, struct buffers next,
                            int64_t count, struct layout layout) {
    if (sweep->rule)
        update_lines(at, next, count, layout, sweep->rule);
    else
        update(&(struct run){at, next, count, layout}, sweep->coefficients);
}

/* Entries [entry, end) have the same row. Each stands in for the prefetch that it would have made
 * if it had a row of its own. */
LANEWISE void update_repeated_row(const struct sweep *sweep, int64_t entry, int64_t end) {
    const struct sparse_item *item = sweep->item;
    const int64_t width = sweep->slot->row_width, last = entry_ahead(item, end - 1);
    struct layout merged = sweep->layout;
    merged.grad = DTYPE;
    for (int64_t later = entry + ROWS_AHEAD > end ? entry + ROWS_AHEAD : end; later < last;
         later++) {
        const struct buffers row = buffers_of_entry(sweep, later);
        UNROLLED
        for (int b = 0; b < MOMENT1_BASES; b++)
            if (b != GRAD)
                prefetch_elements(row.of[b], b, lesser(width, PREFETCH_ELEMENTS), merged);
    }
    struct row_tile tile;
    for (int64_t column = 0; column < width; column += ROW_TILE_ELEMENTS) {
        const int64_t count = lesser(width - column, ROW_TILE_ELEMENTS);
        struct buffers at = advanced(buffers_of_entry(sweep, entry), sweep->layout, column);
        at.of[GRAD] = tile.values;
        merge(tile.values, &(struct row_part){sweep->slot, item, entry, end, column, count});
        update_in_row(sweep, at, advanced(buffers_of_entry(sweep, last), sweep->layout, column),
                      count, merged);
    }
    for (; sweep->coefficients->zeroes_grad && entry < end; entry++)
        memset(buffers_of_entry(sweep, entry).of[GRAD], 0,
               (size_t)bytes_of_elements(sweep->layout, GRAD, width));
}

LANEWISE void sweep_rows(const struct sweep *sweep, int64_t entry, int64_t end) {
    const struct sparse_item *item = sweep->item;
    while (entry < end) {
        if (entry + 1 == end || leads_row(item, entry + 1)) {
            update_in_row(sweep, buffers_of_entry(sweep, entry),
                          buffers_of_entry(sweep, entry_ahead(item, entry)), sweep->slot->row_width,
                          sweep->layout);
            entry++;
        } else {
            const int64_t after = end_of_row(item, entry);
            update_repeated_row(sweep, entry, after);
            entry = after;
        }
    }
}

static void update_rows(const struct slot *slot, const struct sparse_item *item, int64_t first,
                        int64_t end, const struct coefficients *coefficients) {
    UNROLLED
    for (int amsgrad = 0; amsgrad < 2; amsgrad++) {
        const struct layout layout = specialized_layout(amsgrad);
        if (same_layout(slot->layout, layout) && is_plain(coefficients) &&
            slot->row_width % LINE_ELEMENTS == 0) {
            const struct rule rule = plain_rule_from(coefficients);
            sweep_rows(&(struct sweep){slot, item, coefficients, &rule, layout}, first, end);
            return;
        }
    }
    sweep_rows(&(struct sweep){slot, item, coefficients, NULL, slot->layout}, first, end);
}

LANEWISE void measure_as(int dtype, const char *grad, int64_t count, double scale,
                         struct lane_sums *sums) {
    const struct layout layout = layout_of_grad(dtype);
    const reals scales = splat((real)scale);
    reals largest = splat(0);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        __builtin_prefetch((const void *)((uintptr_t)grad + (uintptr_t)(i * dtype_bytes(dtype)) +
                                          MEASURE_PREFETCH_BYTES));
        measure_lanes(load_grad(grad, i, layout), scales, &sums->squares[(uint64_t)i % NORM_LANES],
                      &largest);
    }
    if (i < count)
        measure_lanes(load_last_grad(grad, i, count, layout), scales,
                      &sums->squares[i % NORM_LANES], &largest);
    for (int lane = 0; lane < LANES; lane++)
        if ((double)largest[lane] > sums->largest)
            sums->largest = (double)largest[lane];
}

static void measure(const char *grad, int64_t count, struct layout layout, double scale,
                    struct lane_sums *sums) {
    if (layout.grad == DTYPE)
        measure_as(DTYPE, grad, count, scale, sums);
    else if (layout.grad == OPTIM_BF16)
        measure_as(OPTIM_BF16, grad, count, scale, sums);
    else
        measure_as(OPTIM_F16, grad, count, scale, sums);
}

LANEWISE void average_as(int dtype, char *values, const char *const *grads, int64_t grad_count,
                         int64_t first, int64_t end, reals divisor) {
    const struct layout layout = layout_of_grad(dtype);
    int64_t i = first;
    for (; i + LINE_ELEMENTS <= end; i += LINE_ELEMENTS) {
        reals sums[LINE_VECTORS];
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            sums[k] = load_grad(grads[0], i + k * LANES, layout);
        for (int64_t g = 1; g < grad_count; g++) {
            UNROLLED
            for (int64_t k = 0; k < LINE_VECTORS; k++)
                sums[k] = add(sums[k], load_grad(grads[g], i + k * LANES, layout));
        }
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++)
            store_reals(values, i + k * LANES, divide(sums[k], divisor));
    }
    for (; i < end; i += LANES) {
        const int64_t stop = lesser(i + LANES, end);
        reals sum = load_last_grad(grads[0], i, stop, layout);
        for (int64_t g = 1; g < grad_count; g++)
            sum = add(sum, load_last_grad(grads[g], i, stop, layout));
        sum = divide(sum, divisor);
        memcpy(values + i * (int64_t)sizeof(real), &sum, (size_t)(stop - i) * sizeof(real));
    }
}

static void average(char *values, const char *const *grads, int64_t grad_count, int64_t first,
                    int64_t end, int dtype, double divisor) {
    const reals divisors = splat((real)divisor);
    if (dtype == DTYPE)
        average_as(DTYPE, values, grads, grad_count, first, end, divisors);
    else if (dtype == OPTIM_BF16)
        average_as(OPTIM_BF16, values, grads, grad_count, first, end, divisors);
    else
        average_as(OPTIM_F16, values, grads, grad_count, first, end, divisors);
}

static void decode(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   char *values) {
    for (int64_t i = 0; i < count; i += LANES)
        store_reals(values, i,
                    buffer == MASTER ? load_weights(at, i, layout)
                                     : load_moment(at, buffer, i, layout));
}

static void encode(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   const char *values) {
    const struct noise noise = no_noise();
    /* The other moment's codes must stay. */
    if (buffer != MOMENT1)
        layout.moment1 = OPTIM_FORMAT_NONE;
    if (buffer == MOMENT1 || buffer == MASTER)
        layout.moment2 = OPTIM_FORMAT_NONE;
    for (int64_t i = 0; i < count; i += LINE_ELEMENTS) {
        struct levels levels[LINE_VECTORS] = {0};
        for (int64_t k = 0; k < LINE_VECTORS; k++) {
            reals x = load_reals(values, i + k * LANES);
            if (buffer == MOMENT2 || buffer == MOMENT2_MAX)
                x = choose(x == splat(0), splat(0), x); /* -0 would be taken for a NaN */
            if (buffer == MASTER)
                store_weights(at, i + k * LANES, layout, x, &noise);
            else
                store_moment(at, buffer, i + k * LANES, layout, x, &noise, &levels[k]);
        }
        finish_blocks(at, i, 1, layout, &levels);
    }
}

const struct loops LOOPS = {update, update_rows, measure, merge, average, decode, encode};
