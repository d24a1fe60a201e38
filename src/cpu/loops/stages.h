/* The packed loop for compact moments. A batch passes through a stage for the pair of moments, and
 * then through one for the weights, so that their formats add code and do not multiply it.
 *
 * A part of cpu/loops/loops.c, so it has no guard. */

LANEWISE bool has_stages(struct layout layout, const struct coefficients *coefficients) {
    return layout.moment2 != OPTIM_FORMAT_FULL &&
           moment_stages[layout.moment1][layout.moment2][layout.amsgrad] &&
           weight_stages[layout.weights][layout.master].move && !coefficients->shifts_grad &&
           coefficients->forgets_moment1 == (layout.moment1 == OPTIM_FORMAT_NONE);
}

LANEWISE void start_batches(struct batch *batch, const struct buffers *at, struct layout layout,
                            const struct coefficients *coefficients) {
    batch->rule = rule_from(coefficients);
    batch->coefficients = coefficients;
    batch->at = batch->ahead = at;
    batch->layout = layout;
    batch->has_more = uses(layout, MASTER) || layout.ema;
    batch->usual_dtype = ANY_BATCH;
}

LANEWISE struct run run_of_stretch(const struct batch *batch, const struct stretch *stretch) {
    struct layout layout = with_grad_dtype(batch->layout, NO_GRAD);
    struct buffers at = advanced(*batch->at, layout, stretch->first);
    at.of[GRAD] = stretch->grad;
    return (struct run){at, at, batch->stretch_lines * PACKED_ELEMENTS,
                        with_grad_dtype(layout, stretch->grad_dtype), false};
}

/* It may leave the gradients for the caller to zero. */
static void update_batch(struct batch *batch) {
    const struct layout layout = batch->layout;
    const struct weight_stages *weights = &weight_stages[layout.weights][layout.master];
    const int64_t count = batch->stretch_lines * PACKED_ELEMENTS;
    for (int64_t s = 0; layout.ema && s < batch->stretch_count; s++)
        start_ema_if_due(batch->at, batch->stretches[s].first, count, layout,
                         batch->coefficients->starts_ema);
    if (batch->rule.couples_decay)
        weights->couple(batch);
    if (moment_stages[layout.moment1][layout.moment2][layout.amsgrad](batch)) {
        weights->move(batch);
    } else {
        for (int64_t s = 0; s < batch->stretch_count; s++) {
            const struct run run = run_of_stretch(batch, &batch->stretches[s]);
            update_any_layout(&run, count, batch->coefficients);
        }
    }
    if (layout.ema)
        weights->average(batch);
}

/* The first `count` elements of a run, a whole number of lines. */
static __attribute__((noinline)) void update_in_stages(const struct run *run, int64_t count,
                                                       const struct coefficients *coefficients) {
    enum { DISTANCE = 1024 };
    const int dtype = run->layout.grad;
    const int64_t distance = lesser(count, DISTANCE), grad_bytes = element_bytes(run->layout, GRAD);
    struct batch batch;
    start_batches(&batch, &run->buffers, run->layout, coefficients);
    batch.stretch_count = 1;
    if (dtype == run->layout.weights && !has_f32_master(run->layout) && !run->layout.ema &&
        !batch.rule.couples_decay && !batch.rule.paces_moment2)
        batch.usual_dtype = dtype;
    for (int64_t first = 0; first < count; first += BATCH_ELEMENTS) {
        /* The last part prefetches the start of the next run. */
        const int64_t here = lesser(count - first, BATCH_ELEMENTS), past = first + distance - count;
        const int64_t ahead = past < 0 ? first + distance : past - past % BATCH_ELEMENTS;
        batch.ahead = past < 0 ? &run->buffers : &run->next;
        char *grad = (char *)((uintptr_t)run->buffers.of[GRAD] + (uintptr_t)(first * grad_bytes));
        batch.stretches[0] = (struct stretch){
            first, ahead, grad,
            (const char *)((uintptr_t)batch.ahead->of[GRAD] + (uintptr_t)(ahead * grad_bytes)),
            dtype};
        batch.stretch_lines = here / PACKED_ELEMENTS;
        update_batch(&batch);
        if (coefficients->zeroes_grad && dtype != NO_GRAD)
            memset(grad, 0, (size_t)(here * grad_bytes));
    }
}

/* The first `count` elements of a run, a whole number of blocks. */
LANEWISE void update_blocks(const struct run *run, int64_t count,
                            const struct coefficients *coefficients) {
#ifdef NARROWER_LOOPS
    /* A second call costs as much as the wider lines save on a few hundred elements. */
    const int64_t whole = count % PACKED_ELEMENTS == 0 ? count
                          : count < 256                ? 0
                                                       : count - BLOCK_ELEMENTS;
    if (whole < count)
        NARROWER_LOOPS.update(&(struct run){advanced(run->buffers, run->layout, whole), run->next,
                                            count - whole, run->layout, false},
                              coefficients);
    count = whole;
#endif
    if (count > 0)
        update_in_stages(run, count, coefficients);
}
