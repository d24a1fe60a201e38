#include "dist/transport/communicator.h"

#include "base/check.h"

/* A GPU's takes a chunk of a checkpoint at once. The CPU's is only for what may be on the stack. */
enum { GPU_BOUNCE_BYTES = 256 << 10, CPU_BOUNCE_BYTES = 64 };

optim_status open_communicator(struct communicator *comm, const optim_collectives *collectives) {
    REQUIRE(collectives->open);
    REQUIRE(collectives->maximum);
    REQUIRE(collectives->start);
    REQUIRE(collectives->wait);
    REQUIRE(collectives->close);
    TRY(check_enum("reach", "optim_reach", (int)collectives->reach, OPTIM_REACH_STREAM));
    *comm = (struct communicator){.collectives = *collectives};
    const char *error =
        collectives->open(collectives->user, &comm->handle, &comm->rank, &comm->size);
    if (error)
        return FAIL(OPTIM_ERROR_TRANSPORT, "cannot reach the other ranks: %s", error);
    comm->is_open = true;
    if (comm->rank >= 0 && comm->rank < comm->size)
        return OPTIM_OK;
    close_communicator(comm);
    return FAIL(OPTIM_ERROR_INVALID, "open gave rank %d of %d", comm->rank, comm->size);
}

static bool is_staged(const struct communicator *comm) {
    return !is_host(device_of_ranks(comm)) && comm->collectives.reach == OPTIM_REACH_HOST;
}

optim_status allocate_communicator(struct communicator *comm, struct heap *heap, int32_t lanes) {
    comm->heap = heap;
    heap->avoids_pool = comm->collectives.reach == OPTIM_REACH_GPU;
    TRY(heap_allocate(heap, ON_DEVICE, is_host(heap->device) ? CPU_BOUNCE_BYTES : GPU_BOUNCE_BYTES,
                      &comm->bounce_buffer));
    comm->staging =
        (struct host_staging){.message_bytes = comm->message_bytes, .ranks = comm->size};
    if (is_staged(comm))
        return reserve_host_staging(heap, lanes, &comm->staging);
    if (!is_queued(comm))
        return OPTIM_OK;
    TRY(heap_allocate(heap, PINNED, sizeof(struct signals), &comm->signals));
    return heap_allocate(heap, ON_DEVICE, sizeof(int64_t), &comm->ticks);
}

void start_watching(struct communicator *comm, struct watch *watch, double timeout_seconds) {
    comm->watch = watch;
    comm->watch->signals = comm->signals.memory;
    comm->watch->timeout_seconds = timeout_seconds;
    if (is_queued(comm) && comm->collectives.watch)
        comm->collectives.watch(comm->handle, reason_to_stop, comm->watch);
}

void close_communicator(struct communicator *comm) {
    if (!comm->is_open)
        return;
    if (comm->collectives.stop && !comm->collectives.stop(comm->handle) && comm->heap)
        comm->heap->keeps_all = true;
    comm->collectives.close(comm->handle);
    comm->is_open = false;
}

void release_communicator(struct communicator *comm) {
    if (!comm->heap)
        return;
    heap_release(comm->heap, ON_DEVICE, &comm->bounce_buffer);
    heap_release(comm->heap, ON_DEVICE, &comm->ticks);
    heap_release(comm->heap, PINNED, &comm->signals);
    release_host_staging(comm->heap, &comm->staging);
}

optim_status abort_on_error(struct communicator *comm, optim_status status) {
    if (status == OPTIM_OK)
        return status;
    comm->watch->has_given_up = true;
    close_communicator(comm);
    return status;
}

static optim_status check_open(const struct communicator *comm) {
    if (comm->is_open)
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_TRANSPORT,
                "the ranks have aborted, after a failed exchange or an optim_destroy on one");
}

static optim_status outcome_of(struct communicator *comm, const char *error) {
    if (!error)
        return OPTIM_OK;
    return abort_on_error(
        comm, FAIL(OPTIM_ERROR_TRANSPORT, "an exchange between ranks failed: %s", error));
}

optim_status check_exchanges(struct communicator *comm) {
    if (!comm->watch->signals)
        return OPTIM_OK;
    TRY(check_open(comm));
    /* The transport knows the first cause. An abort for any reason may raise the alarm too. */
    TRY(outcome_of(comm, comm->collectives.check ? comm->collectives.check(comm->handle) : NULL));
    const struct reason alarm = alarm_of(comm->watch);
    return outcome_of(comm, alarm.text[0] ? alarm.text : NULL);
}

static optim_status await_device(struct communicator *comm) {
    return abort_on_error(comm, device_of_ranks(comm)->memory->wait(device_of_ranks(comm)));
}

optim_status await_exchanges(struct communicator *comm) {
    if (comm->watch->signals)
        TRY(await_device(comm));
    return check_exchanges(comm);
}

/* These two go around a call of the transport's that may wait for another rank. */

static void *link_for_call(struct communicator *comm) {
    comm->watch->host_ticks++;
    return comm->handle;
}

static optim_status after_call(struct communicator *comm, const char *error) {
    comm->watch->host_ticks++;
    return outcome_of(comm, error);
}

/* It has no stream, so only a wait orders it after the caller's own collectives. */
optim_status all_reduce_maximum(struct communicator *comm, int64_t *values, size_t count) {
    TRY(check_open(comm));
    TRY(await_exchanges(comm));
    return after_call(comm, comm->collectives.maximum(link_for_call(comm), values, (int32_t)count));
}

static void *stream_of(const struct communicator *comm) {
    return is_queued(comm) ? device_of_ranks(comm)->stream : NULL;
}

static optim_status tick(struct communicator *comm) {
    const struct device *device = device_of_ranks(comm);
    struct signals *signals = comm->signals.memory;
    return abort_on_error(
        comm, device->backend->sharding->tick(device, comm->ticks.memory, &signals->ticks));
}

static optim_status before_start(struct communicator *comm) {
    TRY(check_open(comm));
    if (!is_queued(comm))
        return await_device(comm);
    return comm->in_flight++ == 0 ? tick(comm) : OPTIM_OK;
}

optim_status start_exchange(struct communicator *comm, int32_t lane, const optim_message *sends,
                            const optim_message *receives) {
    if (is_staged(comm))
        TRY(abort_on_error(
            comm, stage_sends(device_of_ranks(comm), &comm->staging, lane, &sends, &receives)));
    TRY(before_start(comm));
    return after_call(
        comm, comm->collectives.start(link_for_call(comm), lane, sends, receives, stream_of(comm)));
}

optim_status start_reduce_scatter(struct communicator *comm, int32_t lane, void *parts,
                                  size_t part_bytes, int dtype) {
    TRY(before_start(comm));
    return after_call(
        comm, comm->collectives.start_reduce_scatter(link_for_call(comm), lane, parts,
                                                     part_bytes / (size_t)dtype_bytes(dtype),
                                                     (optim_dtype)dtype, stream_of(comm)));
}

optim_status start_all_gather(struct communicator *comm, int32_t lane, void *parts,
                              size_t part_bytes) {
    TRY(before_start(comm));
    return after_call(comm, comm->collectives.start_all_gather(link_for_call(comm), lane, parts,
                                                               part_bytes, stream_of(comm)));
}

optim_status finish_exchange(struct communicator *comm, int32_t lane) {
    TRY(check_open(comm));
    TRY(after_call(comm, comm->collectives.wait(link_for_call(comm), lane, stream_of(comm))));
    if (is_staged(comm))
        return abort_on_error(comm, deliver_arrivals(device_of_ranks(comm), &comm->staging, lane));
    return is_queued(comm) && --comm->in_flight == 0 ? tick(comm) : OPTIM_OK;
}
