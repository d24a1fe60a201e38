#include "gpu/staging.cuh"

#include "gpu/device.cuh"
#include "gpu/task.cuh"

namespace gpu {

/* At 50 GB/s a piece takes 80 us, about twice what it takes to queue its calls. A longer one would
 * leave a direction idle for longer at the two ends of a call. */
constexpr int64_t AREA_BYTES = 4 << 20;

/* A piece is whole spans, so each of its buffers is a multiple of 64 bytes, and stays aligned. */
constexpr int PIECE_SPAN = SHORTEST_SPAN;

/* The engine's `staging`. Updates run in turn, so they share one task, which all their CTAs take.
 */
struct staging_memory {
    char areas[STAGING_AREAS][AREA_BYTES];
    task of_piece;
    int32_t zero_for_each_cta[AREA_BYTES / PIECE_SPAN];
};

struct piece_arguments {
    const task *whole;
    task *of_piece;
    struct buffers buffers;
    int64_t count;
};

static __global__ void cut_piece_kernel(const __grid_constant__ piece_arguments arguments) {
    *arguments.of_piece = *arguments.whole;
    arguments.of_piece->buffers = arguments.buffers;
    arguments.of_piece->count = arguments.count;
    arguments.of_piece->first_cta = 0;
}

optim_status load_staging_kernel() {
    return vendor::load(cut_piece_kernel);
}

template <class Visit> static optim_status for_each_event(staging *streams, Visit visit) {
    for (void *&event : streams->emptied)
        TRY(visit(event));
    return visit(streams->handover);
}

/* Those that an earlier attempt has not. */
static optim_status create_streams(staging *streams) {
    TRY(streams->inward ? OPTIM_OK : vendor::create_stream(&streams->inward));
    TRY(streams->outward ? OPTIM_OK : vendor::create_stream(&streams->outward));
    return for_each_event(
        streams, [](void *&event) { return event ? OPTIM_OK : vendor::create_event(&event); });
}

optim_status reserve_staging(struct engine *engine, staging *streams) {
    if (engine->staging.memory)
        return OPTIM_OK;
    TRY(on_device(engine->device, [&] { return create_streams(streams); }));
    return heap_allocate(&engine->heap, ON_DEVICE, sizeof(staging_memory), &engine->staging);
}

void release_staging(struct engine *engine, staging *streams) {
    if (!streams->inward)
        return;
    const optim_status status = on_device(engine->device, [&] {
        TRY(vendor::destroy_stream(streams->inward));
        TRY(streams->outward ? vendor::destroy_stream(streams->outward) : OPTIM_OK);
        return for_each_event(
            streams, [](void *event) { return event ? vendor::destroy_event(event) : OPTIM_OK; });
    });
    if (status != OPTIM_OK)
        engine->heap.trouble = status;
}

static optim_status hand_over(const staging &streams, void *from, void *to) {
    TRY(vendor::record_event(streams.handover, from));
    return vendor::queue_wait(streams.handover, to);
}

optim_status open_staging(const struct engine *engine, const staging &streams) {
    return hand_over(streams, engine->device->stream, streams.inward);
}

class pipeline {
  public:
    pipeline(const struct engine *engine, const staging &its_streams)
        : memory(as<staging_memory>(engine->staging)), stream(engine->device->stream),
          streams(its_streams) {}

    optim_status update(const struct device_tensor &tensor, const struct slice &slice,
                        const task *whole) {
        const struct layout layout = with_grad_dtype(tensor.layout, slice.grad_dtype);
        const struct buffers start = buffers_of_slice(&tensor, &slice);
        /* Pieces of one length, so that the last is no stub. */
        const int64_t spans = divide_up(slice.count, PIECE_SPAN);
        const int64_t pieces = divide_up(spans, AREA_BYTES / state_bytes_of(layout, PIECE_SPAN));
        const int64_t length = divide_up(spans, pieces) * PIECE_SPAN;
        for (int64_t first = 0; first < slice.count; first += length)
            TRY(update_piece(layout, advanced(start, layout, first),
                             lesser(slice.count - first, length), whole));
        return OPTIM_OK;
    }

    optim_status close() {
        return hand_over(streams, streams.outward, stream);
    }

  private:
    static struct buffers in_area(struct layout layout, struct buffers at, int64_t count,
                                  char *area) {
        for (int b = FIRST_STATE; b < BUFFER_KINDS; b++) {
            at.of[b] = area;
            area += bytes_of_elements(layout, b, divide_up(count, PIECE_SPAN) * PIECE_SPAN);
        }
        return at;
    }

    static optim_status copy_state(struct layout layout, const struct buffers &to,
                                   const struct buffers &from, int64_t count, void *on_stream) {
        for (int b = FIRST_STATE; b < BUFFER_KINDS; b++)
            if (uses(layout, b))
                TRY(vendor::queue_copy(to.of[b], from.of[b],
                                       (size_t)bytes_of_elements(layout, b, count), on_stream));
        return OPTIM_OK;
    }

    optim_status update_piece(struct layout layout, const struct buffers &home, int64_t count,
                              const task *whole) {
        const int64_t area = pieces_done % STAGING_AREAS;
        const struct buffers staged = in_area(layout, home, count, memory->areas[area]);
        if (pieces_done++ >= STAGING_AREAS)
            TRY(vendor::queue_wait(streams.emptied[area], streams.inward));
        TRY(copy_state(layout, staged, home, count, streams.inward));
        TRY(vendor::launch(cut_piece_kernel, 1, 1,
                           piece_arguments{whole, &memory->of_piece, staged, count}, stream));
        TRY(hand_over(streams, streams.inward, stream));
        TRY(launch_update(variant_for(layout, staged),
                          {&memory->of_piece, memory->zero_for_each_cta, 0, PIECE_SPAN},
                          (int32_t)divide_up(count, PIECE_SPAN), false, stream));
        TRY(hand_over(streams, stream, streams.outward));
        TRY(copy_state(layout, home, staged, count, streams.outward));
        return vendor::record_event(streams.emptied[area], streams.outward);
    }

    staging_memory *memory;
    void *stream;
    const staging &streams;
    int64_t pieces_done = 0;
};

static optim_status run_pipeline(const struct engine *engine, const struct work_list *work,
                                 const schedule &plan, const task *tasks, const staging &streams) {
    pipeline pieces(engine, streams);
    for (int32_t place = plan.first_staged; place < plan.slice_count; place++) {
        const struct slice &slice =
            work->slices[as<placement>(plan.tables[PLACEMENTS])[place].slice];
        TRY(pieces.update(engine->tensors[slice.slot], slice, &tasks[place]));
    }
    return pieces.close();
}

optim_status update_staged(const struct engine *engine, const struct work_list *work,
                           const schedule &plan, const task *tasks, const staging &streams) {
    const optim_status status = run_pipeline(engine, work, plan, tasks, streams);
    /* Whatever frees state waits for the context's stream alone, which these have not joined. */
    if (status != OPTIM_OK && vendor::wait(streams.inward) == OPTIM_OK)
        (void)vendor::wait(streams.outward);
    return status;
}

} // namespace gpu
