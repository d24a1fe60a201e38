/* Converting state to and from plain values, with the tiles' loaders and storers.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

/* A master is loaded and stored as its weights. */
LANEWISE int tile_buffer_of(int buffer) {
    return buffer >= MOMENT1 && buffer <= MOMENT2_MAX ? buffer : WEIGHTS;
}

/* With those that it is coded together with. Unless it is in f32, its values go to `to`. */
static void load_buffer_tile(struct tile *tile, int buffer, int64_t first, int64_t count,
                             char *to) {
    const int lowest = first_coded_with(tile->layout, buffer);
    const int highest = last_coded_with(tile->layout, buffer);
    place_tile(tile, first, count, lowest, highest);
    if (!is_f32(tile->layout, buffer))
        tile->values[buffer] = to;
    if (buffer == WEIGHTS)
        load_weight_tile(tile);
    for (int moment = highest; buffer != WEIGHTS && moment >= lowest; moment--)
        load_moment_tile(tile, moment);
}

/* With no drift, this rounds to nearest. */
static void clear_phases(struct tile *tile, int64_t count) {
    for (int64_t i = 0; i < lesser(count, TILE_ELEMENTS); i += LANES)
        tile->phases[i / LANES] = no_noise().weights;
}

LANEWISE int64_t in_whole_lines(int64_t count) {
    return divide_up(count, LINE_ELEMENTS) * LINE_ELEMENTS;
}

static void decode(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   char *values) {
    struct tile tile;
    tile.at = at;
    tile.layout = layout;
    buffer = tile_buffer_of(buffer);
    for (int64_t first = 0; first < count; first += TILE_ELEMENTS) {
        char *to = values + first * (int64_t)sizeof(float);
        load_buffer_tile(&tile, buffer, first, in_whole_lines(count), to);
        if (is_f32(layout, buffer))
            memcpy(to, tile.values[buffer], (size_t)tile.count * sizeof(float));
    }
}

/* Callers write one moment at a time, in any order, so an m can meet a v that is zero, or that only
 * stands in for the one to come. No step makes the square of m over v as large as the first of
 * these. The second is what a stand-in makes it, which a block's scale can still reach. */
static const float LARGEST_TRUE_RATIO = 0x1p18F, STAND_IN_RATIO = 0x1p20F;

static bool is_true_pair(float m, float v) {
    return !(m * m > LARGEST_TRUE_RATIO * v);
}

/* Such an m would be lost, or would take its block's scale out of the others' reach. It gives way
 * if its v has just been written, and otherwise v does. */
static void fit_block(float *m, float *v, const float *earlier_v) {
    float ratio = 0;
    for (int i = 0; i < BLOCK_ELEMENTS; i++)
        if (is_true_pair(m[i], v[i]) && m[i] * m[i] > ratio * v[i])
            ratio = m[i] * m[i] / v[i];
    ratio = ratio > 0 ? fmaxf(ratio, 1) : STAND_IN_RATIO;
    for (int i = 0; i < BLOCK_ELEMENTS; i++) {
        if (is_true_pair(m[i], v[i]) || !(m[i] * m[i] <= FLT_MAX))
            continue;
        if (v[i] == earlier_v[i])
            v[i] = m[i] * m[i] / ratio;
        else
            m[i] = copysignf(sqrtf(ratio * v[i]), m[i]);
    }
}

/* Makes the moments fit the units that they are coded in. Returns the last that is then to be
 * stored. */
static int make_room(const struct tile *tile, int written, const float *earlier_v) {
    float *m = (float *)(void *)tile->values[MOMENT1], *v = (float *)(void *)tile->values[MOMENT2];
    int last = written;
    for (int64_t i = 0;
         written <= MOMENT2 && is_coded_with_next(tile->layout, MOMENT1) && i < tile->count;
         i += BLOCK_ELEMENTS) {
        bool is_true = true;
        for (int k = 0; k < BLOCK_ELEMENTS; k++)
            is_true &= is_true_pair(m[i + k], v[i + k]);
        if (is_true)
            continue;
        fit_block(m + i, v + i, earlier_v + i);
        last = MOMENT2;
    }
    if (last == MOMENT1 || !is_coded_with_next(tile->layout, MOMENT2))
        return last;
    for (int64_t i = 0; i < tile->count; i += LANES) {
        const reals size = load_reals(tile->values[MOMENT2], i);
        store_reals(tile->values[MOMENT2_MAX], i,
                    larger_or_second(zero_unless_finite(size, size),
                                     load_reals(tile->values[MOMENT2_MAX], i)));
    }
    return MOMENT2_MAX;
}

static void encode(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                   const char *values) {
    struct tile tile;
    tile.at = at;
    tile.layout = layout;
    buffer = tile_buffer_of(buffer);
    const bool is_size = buffer == MOMENT2 || buffer == MOMENT2_MAX;
    const int lowest = first_coded_with(layout, buffer);
    clear_phases(&tile, TILE_ELEMENTS);
    for (int64_t done = 0; done < count; done += TILE_ELEMENTS) {
        if (is_coded_alone(layout, buffer))
            place_tile(&tile, done, in_whole_lines(count), buffer, buffer);
        else
            load_buffer_tile(&tile, buffer, done, in_whole_lines(count), tile.floats[buffer]);
        float earlier_v[TILE_ELEMENTS];
        if (lowest == MOMENT1 && is_coded_with_next(layout, MOMENT1))
            memcpy(earlier_v, tile.values[MOMENT2], (size_t)tile.count * sizeof(float));
        for (int64_t i = 0; i < tile.count; i += LANES) {
            const reals x = load_reals(values, done + i);
            /* In bf16, a size of -0 would be taken for a NaN. */
            const bool is_coded_size = is_size && !is_f32(layout, buffer);
            store_reals(tile.values[buffer], i,
                        is_coded_size ? choose(x == splat(0), splat(0), x) : x);
        }
        if (buffer == WEIGHTS)
            store_weight_tile(&tile, 0);
        else
            for (int moment = make_room(&tile, buffer, earlier_v); moment >= lowest; moment--)
                store_moment_tile(&tile, moment, 0);
    }
}

/* In any mode. The values need no padding. */
static void scale(float *values, int64_t count, double times, double over) {
    /* The doubles fill one register. GCC would pass a wider vector through the stack. */
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
    typedef float floats __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
    int64_t i = 0;
    for (; i + LANES / 2 <= count; i += LANES / 2) {
        floats *at = (floats *)&values[i];
        doubles x = __builtin_convertvector(*at, doubles) * times;
        if (over != 1)
            x /= over;
        *at = __builtin_convertvector(x, floats);
    }
    for (; i < count; i++)
        values[i] = (float)((double)values[i] * times / over);
}

/* -- Resizing. */

/* Points a tile at the block of a tensor's moments that starts at `first`, or at a padded copy. */
static void place_at_block(struct tile *tile, struct buffers *at, struct padded_line *line,
                           int64_t first, int64_t total) {
    *at = advanced(*at, tile->layout, first);
    if (total - first < BLOCK_ELEMENTS)
        *at = pad(line, at, total - first, tile->layout);
    tile->at = at;
    place_tile(tile, 0, BLOCK_ELEMENTS, MOMENT1, tile->layout.amsgrad ? MOMENT2_MAX : MOMENT2);
}

static void gather_block(const struct gather *gather, int64_t first, struct tile *from,
                         struct tile *to) {
    const int last = gather->layout.amsgrad ? MOMENT2_MAX : MOMENT2;
    const int64_t width = gather->row_width, total = gather->rows * width;
    const int64_t count = lesser(total - first, BLOCK_ELEMENTS);
    struct buffers new_block = gather->new_moments, old_block;
    struct padded_line new_line, old_line;
    place_at_block(to, &new_block, &new_line, first, total);
    for (int moment = last; moment >= MOMENT1; moment--)
        memset(to->values[moment], 0, BLOCK_ELEMENTS * sizeof(float));

    for (int64_t i = 0, here = 0; i < count; i += here) {
        const int64_t row = source_of(gather, (first + i) / width), column = (first + i) % width;
        here = lesser(count - i, width - column);
        if (row < 0)
            continue;
        const int64_t old = row * width + column, offset = old % BLOCK_ELEMENTS;
        here = lesser(here, BLOCK_ELEMENTS - offset);
        old_block = gather->old_moments;
        place_at_block(from, &old_block, &old_line, old - offset, gather->old_rows * width);
        for (int moment = last; moment >= MOMENT1; moment--) {
            load_moment_tile(from, moment);
            memcpy(to->values[moment] + i * (int64_t)sizeof(float),
                   from->values[moment] + offset * (int64_t)sizeof(float),
                   (size_t)here * sizeof(float));
        }
    }

    for (int moment = last; moment >= MOMENT1; moment--)
        store_moment_tile(to, moment, 0);
    if (count < BLOCK_ELEMENTS) {
        const struct buffers tail = advanced(gather->new_moments, gather->layout, first);
        unpad(&new_line, &tail, count, gather->layout, FIRST_STATE, false);
    }
}

static void gather_moments(const struct gather *gather, int64_t first, int64_t end) {
    struct tile from, to;
    from.layout = to.layout = gather->layout;
    clear_phases(&to, BLOCK_ELEMENTS);
    for (int64_t block = first; block < end; block++)
        gather_block(gather, block * BLOCK_ELEMENTS, &from, &to);
}
