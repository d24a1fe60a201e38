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

static optim_status close_staging(const struct backend_view *view, const staging &streams) {
    for (void *stream : streams.of_area) {
        TRY(vendor::record_event(streams.handover, stream));
        TRY(vendor::queue_wait(streams.handover, view->device->stream));
    }
    return OPTIM_OK;
}

static struct buffers in_area(struct layout layout, struct buffers at, int64_t count, char *area) {
    for (int b = FIRST_STATE; b < BUFFER_KINDS; b++) {
        at.of[b] = area;
        area += bytes_of_elements(layout, b, divide_up(count, PIECE_SPAN) * PIECE_SPAN);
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

static optim_status update_piece(const task *whole, struct layout layout,
                                 const struct buffers &home, int64_t count, char *area,
                                 void *stream) {
    const struct buffers staged = in_area(layout, home, count, area);
    TRY(copy_state(layout, staged, home, count, stream));
    TRY(launch_update(kernel_for(layout, staged), {whole, nullptr, 0, PIECE_SPAN, staged, count},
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
        /* Pieces of one length, so that the last is no stub. */
        const int64_t spans = divide_up(slice.count, PIECE_SPAN);
        const int64_t pieces = divide_up(spans, piece_bytes / state_bytes_of(layout, PIECE_SPAN));
        const int64_t length = divide_up(spans, pieces) * PIECE_SPAN;
        for (int64_t first = 0; first < slice.count; first += length) {
            TRY(update_piece(&tasks[place], layout, advanced(start, layout, first),
                             lesser(slice.count - first, length),
                             as<char>(view->staging) + area * AREA_BYTES, streams.of_area[area]));
            area = (area + 1) % STAGING_AREAS;
        }
    }
    return close_staging(view, streams);
}

optim_status update_staged(const struct backend_view *view, const struct work_list *work,
                           const schedule &scheduled, const task *tasks, const staging &streams) {
    const optim_status status = queue_pieces(view, work, scheduled, tasks, streams);
    /* Whatever frees state waits for the context's stream alone, which these have not joined. */
    for (void *stream : streams.of_area)
        if (status != OPTIM_OK && vendor::wait(stream) != OPTIM_OK)
            break;
    return status;
}

} // namespace gpu
