#include "gpu/host/staging.cuh"

#include "gpu/host/device.cuh"
#include "gpu/kernels/task.cuh"

namespace gpu {

/* A matrix product may hold every multiprocessor for a millisecond. The link moves 50 MB in that
 * time, which the areas must be able to take in without a kernel. */
constexpr int64_t AREA_BYTES = 16 << 20;

/* One direction is idle during a call's first piece, and the other during its last, so a call has
 * several. But a piece should take longer to cross than its calls take to queue. */
constexpr int64_t WANTED_PIECES = 8, SHORTEST_PIECE_BYTES = 2 << 20;

/* A piece is whole spans, so each of its buffers is a multiple of 64 bytes, and stays aligned. */
constexpr int PIECE_SPAN = 2 * SHORTEST_SPAN;

/* Those that an earlier attempt has not. */
static optim_status create_streams(staging *streams) {
    for (void *&stream : streams->of_area)
        TRY(stream ? OPTIM_OK : vendor::create_stream(&stream));
    return streams->handover ? OPTIM_OK : vendor::create_event(&streams->handover);
}

optim_status reserve_staging(struct backend_view *view, staging *streams) {
    if (view->staging.memory)
        return OPTIM_OK;
    TRY(on_device(view->device, [&] { return create_streams(streams); }));
    return heap_allocate(&view->heap, ON_DEVICE, STAGING_AREAS * AREA_BYTES, &view->staging);
}

void release_staging(struct backend_view *view, staging *streams) {
    if (!streams->of_area[0])
        return;
    const optim_status status = on_device(view->device, [&] {
        for (void *stream : streams->of_area)
            TRY(stream ? vendor::destroy_stream(stream) : OPTIM_OK);
        return streams->handover ? vendor::destroy_event(streams->handover) : OPTIM_OK;
    });
    if (status != OPTIM_OK)
        view->heap.trouble = status;
}

optim_status open_staging(const struct backend_view *view, const staging &streams) {
    TRY(vendor::record_event(streams.handover, view->device->stream));
    for (void *stream : streams.of_area)
        TRY(vendor::queue_wait(streams.handover, stream));
    return OPTIM_OK;
}

/* The later work of one stream follows the earlier work of another. */
static optim_status hand_over(const staging &streams, void *from, void *to) {
    TRY(vendor::record_event(streams.handover, from));
    return vendor::queue_wait(streams.handover, to);
}

static optim_status close_staging(const struct backend_view *view, const staging &streams) {
    for (void *stream : streams.of_area)
        TRY(hand_over(streams, stream, view->device->stream));
    return OPTIM_OK;
}

/* Whatever frees state waits for the context's stream alone, which after a failure the others have
 * not joined. */
static optim_status settled(const staging &streams, optim_status status) {
    for (void *stream : streams.of_area)
        if (status != OPTIM_OK && vendor::wait(stream) != OPTIM_OK)
            break;
    return status;
}

/* Pieces of one length, so that the last is no stub. */
static int64_t piece_length(int64_t count, int64_t span_bytes, int64_t piece_bytes) {
    const int64_t spans = divide_up(count, PIECE_SPAN);
    return divide_up(spans, divide_up(spans, piece_bytes / span_bytes)) * PIECE_SPAN;
}

static int64_t in_spans(int64_t count) {
    return divide_up(count, PIECE_SPAN) * PIECE_SPAN;
}

/* The same elements, with their sum at `memory` and any bases just after it. */
static struct addition with_sum_at(struct addition piece, char *memory) {
    piece.sum = memory;
    piece.bases = reinterpret_cast<uint8_t *>(memory) + piece.count;
    return piece;
}

static optim_status copy_sum(const struct addition &to, const struct addition &from, void *stream) {
    TRY(vendor::queue_copy(to.sum, from.sum, (size_t)(to.count * grad_bytes(to.sum_dtype)),
                           stream));
    if (to.sum_dtype != CODED_GRAD)
        return OPTIM_OK;
    return vendor::queue_copy(to.bases, from.bases, (size_t)divide_up(to.count, BLOCK_ELEMENTS),
                              stream);
}

/* -- Updating. */

static struct buffers in_area(struct layout layout, struct buffers at, int64_t count, char *area) {
    for (int b = FIRST_STATE; b < BUFFER_KINDS; b++) {
        at.of[b] = area;
        area += bytes_of_elements(layout, b, in_spans(count));
    }
    return at;
}

static optim_status copy_state(struct layout layout, const struct buffers &to,
                               const struct buffers &from, int64_t count, void *stream) {
    for (int b = FIRST_STATE; b < BUFFER_KINDS; b++)
        if (uses(layout, b))
            TRY(vendor::queue_copy(to.of[b], from.of[b],
                                   (size_t)bytes_of_elements(layout, b, count), stream));
    return OPTIM_OK;
}

/* `sum` is the piece's gradient if that is staged too, and otherwise NULL. */
static optim_status update_piece(const task *whole, struct layout layout,
                                 const struct buffers &home, int64_t count,
                                 const struct addition *sum, char *area, void *stream) {
    extent staged = {in_area(layout, home, count, area), count};
    TRY(copy_state(layout, staged, home, count, stream));
    if (sum) {
        staged.of[GRAD] = area + state_bytes_of(layout, in_spans(count));
        TRY(copy_sum(with_sum_at(*sum, staged.of[GRAD]), *sum, stream));
    }
    TRY(launch_update(kernel_for(layout, staged), {whole, nullptr, 0, PIECE_SPAN, staged},
                      (int32_t)divide_up(count, PIECE_SPAN), false, stream));
    return copy_state(layout, home, staged, count, stream);
}

static const struct slice &slice_at(const struct work_list *work, const schedule &scheduled,
                                    int32_t place) {
    return work->slices[as<placement>(scheduled.tables[PLACEMENTS])[place].slice];
}

static int64_t piece_bytes_for(const struct backend_view *view, const struct work_list *work,
                               const schedule &scheduled) {
    int64_t total = 0;
    for (int32_t place = scheduled.first_staged; place < scheduled.slice_count; place++) {
        const struct slice &slice = slice_at(work, scheduled, place);
        total += state_bytes_of(view->tensors[slice.slot].layout, slice.count);
    }
    const int64_t share = lesser(total / WANTED_PIECES, AREA_BYTES);
    return share > SHORTEST_PIECE_BYTES ? share : SHORTEST_PIECE_BYTES;
}

static optim_status queue_pieces(const struct backend_view *view, const struct work_list *work,
                                 const schedule &scheduled, const task *tasks,
                                 const staging &streams) {
    const int64_t piece_bytes = piece_bytes_for(view, work, scheduled);
    int area = 0;
    for (int32_t place = scheduled.first_staged; place < scheduled.slice_count; place++) {
        const struct slice &slice = slice_at(work, scheduled, place);
        const struct device_tensor &tensor = view->tensors[slice.slot];
        const struct layout layout = with_grad_dtype(tensor.layout, slice.grad_dtype);
        const struct buffers start = buffers_of_slice(&tensor, &slice);
        /* A kernel finds a piece's bases only just after its codes, wherever the sum is. */
        const bool copies_sum = stages_sum(scheduled, slice.slot) || layout.grad == CODED_GRAD;
        const int64_t length =
            piece_length(slice.count,
                         state_bytes_of(layout, PIECE_SPAN) +
                             (copies_sum ? bytes_of_sum(layout.grad, PIECE_SPAN) : 0),
                         piece_bytes);
        for (int64_t first = 0; first < slice.count; first += length) {
            const int64_t count = lesser(slice.count - first, length);
            const struct addition sum =
                copies_sum ? part_of_addition(addition_of(&tensor, &slice, false), first, count)
                           : addition{};
            TRY(update_piece(&tasks[place], layout, advanced(start, layout, first), count,
                             copies_sum ? &sum : nullptr,
                             as<char>(view->staging) + area * AREA_BYTES, streams.of_area[area]));
            area = (area + 1) % STAGING_AREAS;
        }
    }
    return close_staging(view, streams);
}

optim_status update_staged(const struct backend_view *view, const struct work_list *work,
                           const schedule &scheduled, const task *tasks, const staging &streams) {
    return settled(streams, queue_pieces(view, work, scheduled, tasks, streams));
}

/* -- Adding. */

/* An earlier pass over the same piece may still be under way, and its stream then orders the two.
 */
static int area_for(const char *sum, staging *streams) {
    for (int area = 0; area < STAGING_AREAS; area++)
        if (streams->sums[area] == sum)
            return area;
    return streams->next_area = (streams->next_area + 1) % STAGING_AREAS;
}

static optim_status add_piece(const struct backend_view *view, pass_job job, staging *streams) {
    const struct addition home = job.addition;
    const int area = area_for(home.sum, streams);
    const int width = dtype_bytes(home.grad_dtype);
    char *grad = as<char>(view->staging) + area * AREA_BYTES;
    void *context = view->device->stream, *side = streams->of_area[area];
    job.addition = with_sum_at(home, grad + in_spans(home.count) * width);
    job.addition.grad = grad;
    job.addition.zeroes_grad = false;

    TRY(hand_over(*streams, side, context));
    streams->sums[area] = home.sum;
    TRY(vendor::queue_copy(grad, home.grad, (size_t)(home.count * width), context));
    TRY(hand_over(*streams, context, side));
    if (home.zeroes_grad)
        TRY(vendor::queue_zero(home.grad, (size_t)(home.count * width), context));
    if (!home.overwrites)
        TRY(copy_sum(job.addition, home, side));
    TRY(launch_passes(&job, 1, side));
    return copy_sum(home, job.addition, side);
}

optim_status add_staged(const struct backend_view *view, const pass_job &whole, staging *streams) {
    const struct addition &all = whole.addition;
    const int64_t length = piece_length(all.count,
                                        bytes_of_sum(all.sum_dtype, PIECE_SPAN) +
                                            bytes_of_sum(all.grad_dtype, PIECE_SPAN),
                                        AREA_BYTES);
    for (int64_t first = 0; first < all.count; first += length) {
        pass_job job = whole;
        job.addition = part_of_addition(all, first, lesser(all.count - first, length));
        TRY(settled(*streams, add_piece(view, job, streams)));
    }
    return OPTIM_OK;
}

optim_status join_staged_sums(const struct backend_view *view, staging *streams) {
    for (int area = 0; area < STAGING_AREAS; area++) {
        if (streams->sums[area])
            TRY(settled(*streams,
                        hand_over(*streams, streams->of_area[area], view->device->stream)));
        streams->sums[area] = nullptr;
    }
    return OPTIM_OK;
}

} // namespace gpu
