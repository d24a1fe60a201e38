/* The loop for any layout. A tile of elements passes through each buffer's own loader, then the
 * rule in f32, and then each storer, so formats add loops and do not multiply them. A buffer that
 * is in f32 already is used where it lies.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

struct tile {
    _Alignas(CACHE_LINE_BYTES) char floats[MOMENT2_MAX + 1][TILE_ELEMENTS * sizeof(float)];
    words phases[TILE_ELEMENTS / LANES];
    char *values[MOMENT2_MAX + 2]; /* of each buffer, in f32; zeros after the last that there is */
    const struct buffers *at;
    int64_t first, count; /* whole lines */
    struct layout layout;
};

static _Alignas(CACHE_LINE_BYTES) const char zero_tile[TILE_ELEMENTS * sizeof(float)];

/* The loaders and storers copy what they need of the tile, since any store could change it. */
#define FOR_EACH_VECTOR(tile, i)                                                                   \
    for (int64_t i = 0, first = (tile)->first, count = (tile)->count; (i) < count; (i) += LANES)

LANEWISE bool is_f32(struct layout layout, int buffer) {
    if (buffer >= FIRST_STATE)
        return format_of(layout, buffer) == OPTIM_FORMAT_FULL;
    return (buffer == WEIGHTS ? layout.weights : layout.grad) == OPTIM_F32;
}

/* Only the buffers from `lowest` to `highest` will be loaded or stored. */
LANEWISE void place_tile(struct tile *tile, int64_t first, int64_t count, int lowest, int highest) {
    tile->first = first;
    tile->count = lesser(count - first, TILE_ELEMENTS);
    tile->values[highest + 1] = (char *)(uintptr_t)zero_tile;
    UNROLLED
    for (int b = lowest; b <= highest; b++)
        tile->values[b] = is_f32(tile->layout, b) ? tile->at->of[b] + first * (int64_t)sizeof(float)
                                                  : tile->floats[b];
}

/* -- Weights and gradients. */

/* Calls `loop` with the tile and its weights' format as a constant. f32 weights need none. */
#define WITH_MASTER(loop, id, for_f16, ...)                                                        \
    if (MASTER_ID(tile->layout.master) == (id) && tile->layout.weights == OPTIM_BF16)              \
        loop(tile, uniform_layout(OPTIM_BF16, (id)-FIRST_MASTER, OPTIM_FORMAT_FULL, false),        \
             __VA_ARGS__);                                                                         \
    if (MASTER_ID(tile->layout.master) == (id) && tile->layout.weights == OPTIM_F16 && (for_f16))  \
        loop(tile, uniform_layout(OPTIM_F16, (id)-FIRST_MASTER, OPTIM_FORMAT_FULL, false),         \
             __VA_ARGS__);

LANEWISE void load_weights_as(const struct tile *tile, struct layout layout, char *values) {
    const struct buffers at = *tile->at;
    FOR_EACH_VECTOR (tile, i)
        store_reals(values, i, load_weights(&at, first + i, layout));
}

static void load_weight_tile(const struct tile *tile){
#define LOAD(id, name, bits, dtype, block, traits, for_f16, ...)                                   \
    WITH_MASTER(load_weights_as, id, for_f16, tile->values[WEIGHTS])
    EACH_MASTER_FORMAT(LOAD)
#undef LOAD
}

LANEWISE struct noise noise_in(const struct tile *tile, int64_t i, uint32_t drift) {
    const words noise = tile->phases[i / LANES] + drift;
    return (struct noise){noise, noise, noise};
}

LANEWISE void store_weights_as(const struct tile *tile, struct layout layout, uint32_t drift) {
    const struct buffers at = *tile->at;
    FOR_EACH_VECTOR (tile, i) {
        const struct noise noise = noise_in(tile, i, drift);
        store_weights(&at, first + i, layout, load_reals(tile->floats[WEIGHTS], i), &noise);
    }
}

static void store_weight_tile(const struct tile *tile, uint32_t drift){
#define STORE(id, name, bits, dtype, block, traits, for_f16, ...)                                  \
    WITH_MASTER(store_weights_as, id, for_f16, drift)
    EACH_MASTER_FORMAT(STORE)
#undef STORE
}

LANEWISE void load_grads_as(struct tile *tile, int dtype) {
    const char *grad = tile->at->of[GRAD];
    FOR_EACH_VECTOR (tile, i)
        store_reals(tile->floats[GRAD], i, load_as(dtype, grad, first + i));
}

LANEWISE void load_grad_tile(struct tile *tile) {
    if (tile->layout.grad == OPTIM_BF16)
        load_grads_as(tile, OPTIM_BF16);
    else if (tile->layout.grad == OPTIM_F16)
        load_grads_as(tile, OPTIM_F16);
    else if (tile->layout.grad == NO_GRAD)
        tile->values[GRAD] = (char *)(uintptr_t)zero_tile;
}

/* -- Moments. */

/* Calls `loop` with the tile, and with the moment and its format as constants. */
#define WITH_MOMENT(loop, id, ...)                                                                 \
    UNROLLED                                                                                       \
    for (int each = MOMENT1; (id) != OPTIM_FORMAT_FULL && each <= MOMENT2_MAX; each++)             \
        if (is_one_of(id, formats_for(each)) && format == (id) && moment == each)                  \
            loop(tile, each, id, __VA_ARGS__);

LANEWISE void load_moments_as(const struct tile *tile, int moment, int format, char *values) {
    const struct buffers at = *tile->at;
    const char *units = tile->values[moment + 1];
    FOR_EACH_VECTOR (tile, i)
        store_reals(values, i, load_moment(&at, moment, first + i, format, load_reals(units, i)));
}

static void load_moment_tile(const struct tile *tile, int moment) {
    const int format = format_of(tile->layout, moment);
    if (format == OPTIM_FORMAT_NONE)
        memset(tile->values[moment], 0, (size_t)tile->count * sizeof(float));
#define LOAD(id, ...) WITH_MOMENT(load_moments_as, id, tile->values[moment])
    EACH_MOMENT_FORMAT(LOAD)
#undef LOAD
}

LANEWISE struct coding coding_in(const struct tile *tile, int moment, int format, int64_t i,
                                 uint32_t drift) {
    const struct noise noise = noise_in(tile, i, drift);
    return coding_of(moment, format, load_reals(tile->floats[moment], i), &noise,
                     load_reals(tile->values[moment + 1], i));
}

/* Four blocks share one search. */
LANEWISE void choose_bases(const struct tile *tile, int moment, int format, uint32_t drift) {
    const int64_t blocks = tile->count / BLOCK_ELEMENTS;
    uint8_t *bases = base_of(tile->at, moment, tile->first);
    words needed[TILE_LINES + 3];
    for (int64_t block = 0; block < blocks; block++) {
        words largest = splat_word(0);
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++) {
            const int64_t i = block * BLOCK_ELEMENTS + k * LANES;
            const words own = needed_base(format, coding_in(tile, moment, format, i, drift));
            largest = k == 0 ? own : larger_halves(largest, own);
        }
        needed[block] = largest;
    }
    needed[blocks] = needed[blocks + 1] = needed[blocks + 2] = splat_word(0);
    for (int64_t block = 0; block < blocks; block += 4) {
        const words four = largest_halves_of_four(&needed[block]);
        UNROLLED
        for (int k = 0; k < 4; k++)
            if (block + k < blocks)
                bases[block + k] = (uint8_t)four[k];
    }
}

LANEWISE void store_moments_as(const struct tile *tile, int moment, int format, uint32_t drift) {
    const struct buffers at = *tile->at;
    if (has_bases(format) && chooses_bases(tile->layout, moment))
        choose_bases(tile, moment, format, drift);
    FOR_EACH_VECTOR (tile, i) {
        struct coding c = coding_in(tile, moment, format, i, drift);
        c.base = load_base(&at, moment, first + i, format);
        store_code(format_bits(format), at.of[moment], first + i, code_for(format, c));
    }
}

/* It leaves the stored values in the tile if they are the units of the moment before. */
static void store_moment_tile(const struct tile *tile, int moment, uint32_t drift) {
    const int format = format_of(tile->layout, moment);
#define STORE(id, ...) WITH_MOMENT(store_moments_as, id, drift)
    EACH_MOMENT_FORMAT(STORE)
#undef STORE
    if (is_coded_with_next(tile->layout, moment - 1))
        load_moment_tile(tile, moment);
}

/* -- The rule. */

/* Finding the noise fills the time that the divider takes, and so does prefetching a tile of each
 * buffer that is in f32. */
LANEWISE void step_tile(struct tile *tile, const uintptr_t *upcoming, struct rule rule,
                        bool amsgrad, bool is_usual) {
    struct layout layout = tile->layout, in_f32 = layout;
    const struct noise unused = no_noise();
    struct buffers values = {0}, ahead = {0};
    layout.amsgrad = in_f32.amsgrad = amsgrad;
    in_f32.weights = in_f32.grad = OPTIM_F32;
    in_f32.master = OPTIM_MASTER_NONE;
    in_f32.moment1 = in_f32.moment2 = OPTIM_FORMAT_FULL;
    in_f32.ema = false;
    UNROLLED
    for (int b = MASTER + 1; b < MOMENT1_BASES; b++) /* any later kind of state is in f32 */
        if (uses(in_f32, b))
            values.of[b] = tile->at->of[b] + offset_of_element(in_f32, b, tile->first);
    if (is_usual)
        rule.shifts_grad = rule.couples_decay = rule.is_cautious = rule.paces_moment2 = false;
    UNROLLED
    for (int b = 0; b <= MOMENT2_MAX; b++) {
        values.of[b] = tile->values[b];
        ahead.of[b] = is_f32(layout, b) ? (char *)upcoming[b] : tile->floats[b];
    }
    words spread = spread_at(tile->at, tile->first, lane_indices(), &rule);
    for (int64_t line = 0, count = tile->count; line < count; line += LINE_ELEMENTS) {
        prefetch_elements_of(&ahead, line, LINE_ELEMENTS, in_f32);
        UNROLLED
        for (int64_t k = 0; k < LINE_VECTORS; k++, spread += LANES * PHASE_SPREAD) {
            const int64_t i = line + k * LANES;
            const struct values x =
                stepped(load_weights(&values, i, in_f32), load_grad(values.of[GRAD], i, in_f32),
                        load_moments(&values, i, in_f32), layout, &rule, ALL_STAGES);
            store_weights(&values, i, in_f32, x.p, &unused);
            store_moments(&values, i, true, in_f32, &x, &unused, 1);
            tile->phases[i / LANES] = phase_of(spread);
        }
    }
}

/* Notes where each buffer's element `i` is, and prefetches a tile from there unless it is in f32.
 */
LANEWISE void look_ahead(const struct tile *tile, const struct buffers *at, int64_t i,
                         uintptr_t *upcoming) {
    UNROLLED
    for (int b = 0; b <= MASTER; b++) {
        if (i == 0 &&
            tile->count == LINE_ELEMENTS) { /* the sizes would cost more than a prefetch */
            upcoming[b] = (uintptr_t)at->of[b];
            if (at->of[b])
                __builtin_prefetch(at->of[b]);
            continue;
        }
        const uintptr_t bits = (uintptr_t)element_bits(tile->layout, b);
        const uintptr_t bytes =
            b <= MOMENT2_MAX && is_f32(tile->layout, b) ? 0 : bits * (uintptr_t)tile->count / 8;
        upcoming[b] = (uintptr_t)at->of[b] + (uintptr_t)i * bits / 8;
        for (uintptr_t done = 0; done < bytes; done += CACHE_LINE_BYTES)
            __builtin_prefetch((const void *)(upcoming[b] + done));
    }
}

/* The first `count` elements of a run, a whole number of lines. */
static __attribute__((noinline)) void update_any_layout(const struct run *run, int64_t count,
                                                        const struct coefficients *coefficients) {
    const struct rule rule = rule_from(coefficients);
    const struct layout layout = run->layout;
    const int64_t distance = lesser(count, 2L * TILE_ELEMENTS);
    const int last = layout.amsgrad ? MOMENT2_MAX : MOMENT2;
    const bool is_usual =
        !rule.shifts_grad && !rule.couples_decay && !rule.is_cautious && !rule.paces_moment2;
    uintptr_t upcoming[MASTER + 1];
    struct tile tile;
    tile.at = &run->buffers;
    tile.layout = layout;
    for (int64_t first = 0; first < count; first += TILE_ELEMENTS) {
        place_tile(&tile, first, count, WEIGHTS, last);
        if (!is_f32(layout, WEIGHTS))
            load_weight_tile(&tile);
        load_grad_tile(&tile);
        UNROLLED
        for (int moment = MOMENT2_MAX; moment >= MOMENT1; moment--)
            if (moment <= last && !is_f32(layout, moment))
                load_moment_tile(&tile, moment);

        const bool is_near_end = first + distance >= count;
        look_ahead(&tile, is_near_end ? &run->next : &run->buffers,
                   first + distance - (is_near_end ? count : 0), upcoming);
        if (!is_usual)
            step_tile(&tile, upcoming, rule, layout.amsgrad, false);
        else if (layout.amsgrad)
            step_tile(&tile, upcoming, rule, true, true);
        else
            step_tile(&tile, upcoming, rule, false, true);

        if (!is_f32(layout, WEIGHTS))
            store_weight_tile(&tile, rule.weight_drift[0]);
        UNROLLED
        for (int moment = MOMENT2_MAX; moment >= MOMENT1; moment--)
            if (!is_f32(layout, moment) && format_of(layout, moment) != OPTIM_FORMAT_NONE)
                store_moment_tile(&tile, moment,
                                  moment == MOMENT1 ? rule.moment1_drift[0]
                                                    : rule.moment2_drift[0]);
        if (rule.zeroes_grad && layout.grad != NO_GRAD)
            memset(run->buffers.of[GRAD] + offset_of_element(layout, GRAD, first), 0,
                   (size_t)bytes_of_elements(layout, GRAD, tile.count));
    }
}
