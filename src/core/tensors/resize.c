/* Giving a tensor other rows, with their state. */
#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "core/optimizer_private.h"
#include "core/state/allocate.h"
#include "core/state/transfer.h"
#include "core/step/ema_step.h"
#include "core/tensors/describe.h"
#include "core/tensors/ownership.h"
#include "core/tensors/shards.h"
#include "core/tensors/tensors.h"

/* The tensor is made anew beside the old one, which it replaces once nothing can fail. */
struct resizing {
    const optim_new_rows *rows;
    int64_t row_width, old_rows;
    const struct device_tensor *old;
    struct device_tensor tensor;
    struct host_tensor host;
};

static optim_status measure_rows(const struct host_tensor *host, struct resizing *job) {
    const int64_t given = job->rows->row_width;
    int64_t of_shape = host->dims > 0;
    for (int32_t d = 1; d < host->dims; d++)
        if (__builtin_mul_overflow(of_shape, host->shape[d], &of_shape))
            of_shape = 0;
    const int64_t own = job->old->row_width ? job->old->row_width : of_shape;
    if (host->dims > 0 && own != of_shape)
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "its row_width is not that of its shape");
    if (own && given && given != own)
        return FAIL(OPTIM_ERROR_INVALID, "row_width is %" PRId64 ", but its rows have %" PRId64,
                    given, own);
    job->row_width = own ? own : given;
    if (job->row_width < 1 || job->old->count % job->row_width != 0 || (host->shape && !own))
        return FAIL(OPTIM_ERROR_INVALID,
                    "row_width is %" PRId64
                    ", but must be at least 1 and divide the tensor into rows",
                    job->row_width);
    /* A field that was forgotten must not cost all of the state. */
    if (job->rows->row_count == 0 && job->rows->data)
        return FAIL(OPTIM_ERROR_INVALID,
                    "row_count is 0, but there is data; to drop every row, give NULL for it");
    job->old_rows = job->old->count / job->row_width;
    return check_count("row_count", job->rows->row_count, MOST_ELEMENTS / job->row_width);
}

static optim_status check_sources(const struct device *device, const struct resizing *job) {
    enum { AT_ONCE = 4096 };
    const optim_new_rows *rows = job->rows;
    int64_t sources[AT_ONCE] = {0};
    TRY(check_optional_buffer("sources", rows->sources, rows->row_count, sizeof *sources));
    TRY(check_pointer(device, "sources", rows->sources, rows->row_count));
    for (int64_t first = 0; rows->sources && first < rows->row_count; first += AT_ONCE) {
        const int64_t count = lesser(rows->row_count - first, AT_ONCE);
        TRY(device_copy(device, sources, rows->sources + first, (size_t)count * sizeof *sources));
        for (int64_t i = 0; i < count; i++)
            if (sources[i] < -1 || sources[i] >= job->old_rows)
                return FAIL(OPTIM_ERROR_INVALID,
                            "sources[%" PRId64 "] is %" PRId64 ", but it has %" PRId64 " rows",
                            first + i, sources[i], job->old_rows);
    }
    return OPTIM_OK;
}

static optim_status describe_new(optim_optimizer *opt, struct resizing *job) {
    const optim_new_rows *rows = job->rows;
    const struct device *device = opt->view.device;
    struct device_tensor *tensor = &job->tensor;
    TRY(measure_rows(&job->host, job));
    job->host.global.count = tensor->count = rows->row_count * job->row_width;
    TRY(check_count("first_element", job->host.first_element, INT64_MAX - tensor->count));
    TRY(check_buffer("data", rows->data, tensor->count, dtype_bytes(tensor->layout.weights)));
    TRY(check_pointer(device, "data", rows->data, tensor->count));
    TRY(check_callers_memory(opt, "data", rows->data, tensor->count));
    point_at_weights(tensor, &job->host, rows->data);
    job->host.passes = 0;
    job->host.lost_gradient =
        !rows->grad && (job->host.lost_gradient || has_gradient(&job->host.gradient));
    TRY(check_gradient(tensor, job->host.max_rows, rows->grad, NULL, &job->host.gradient));
    TRY(check_gradient_pointers(device, tensor, &job->host.gradient));
    TRY(check_callers_gradient(opt, tensor, &job->host.gradient));
    TRY(check_sources(device, job));
    return update_tables(opt);
}

/* Whether the call writes to a buffer of the caller's. */
static bool is_filled(const struct resizing *job, int buffer) {
    if (buffer == WEIGHTS)
        return job->rows->copy_weights;
    return !job->host.owns_state && buffer != GRAD && !is_replicated(buffer);
}

static bool spans_overlap(struct span a, struct span b) {
    return a.start < b.end && b.start < a.end;
}

/* The tensor's own old gradient is forgotten, so its memory is free. */
static optim_status check_other_gradients(const optim_optimizer *opt, const struct resizing *job,
                                          int buffer, struct span span) {
    FOR_EACH_TENSOR (opt, slot) {
        const struct host_tensor *host = &opt->host_tensors[slot];
        const struct span grad = span_of(&opt->view.tensors[slot], host, GRAD);
        if (host->id != job->host.id && spans_overlap(grad, span))
            return FAIL(OPTIM_ERROR_OVERLAP, "the new %s overlaps grad of tensor %" PRId64,
                        buffer_name(buffer), host->id);
    }
    return OPTIM_OK;
}

static optim_status check_filled_buffers(optim_optimizer *opt, const struct resizing *job) {
    for (int buffer = 0; buffer < ALL_BUFFER_KINDS; buffer++) {
        const struct span span = span_of(&job->tensor, &job->host, buffer);
        if (!is_filled(job, buffer) || span.start == span.end)
            continue;
        const char *name =
            buffer == WEIGHTS ? "under copy_weights, the new data" : buffer_name(buffer);
        TRY(check_argument_overlap(TENSORS_OF(opt), &opt->written, name,
                                   buffer_memory(&job->tensor, buffer), span.end - span.start));
        TRY(check_other_gradients(opt, job, buffer, span));
        for (int other = 0; other < ALL_BUFFER_KINDS; other++) {
            const struct span others = span_of(&job->tensor, &job->host, other);
            if (other != buffer && spans_overlap(others, span))
                return FAIL(OPTIM_ERROR_OVERLAP, "the new %s overlaps the new %s",
                            buffer_name(buffer), buffer_name(other));
        }
    }
    return OPTIM_OK;
}

static optim_status take_new_state(const optim_optimizer *opt, struct resizing *job) {
    const optim_tensor *given = job->rows->state;
    if (!given)
        return FAIL(OPTIM_ERROR_INVALID, "state is NULL, but the tensor's state is yours");
    FOR_EACH_STATE (kind) {
        struct state_storage *storage = &job->host.state[row_of(kind)];
        if (is_replicated(kind->buffer))
            continue;
        storage->given = given_state(given, kind);
        TRY(check_callers_memory(opt, kind->field, storage->given, job->tensor.count));
        if (has_kind(&job->tensor, kind))
            TRY(take_given_state(&job->tensor, kind, storage->given));
    }
    return check_tensor_pointers(opt->view.device, &job->tensor);
}

static optim_status find_new_state(optim_optimizer *opt, struct resizing *job) {
    if (!job->host.owns_state)
        return take_new_state(opt, job);
    if (job->rows->state)
        return FAIL(OPTIM_ERROR_INVALID,
                    "state is given, but the optimizer allocates this tensor's");
    return has_state(job->old) ? allocate_state(&opt->view.heap, &job->tensor, &job->host)
                               : OPTIM_OK;
}

static optim_status gather_rows(const struct device *device, const struct resizing *job,
                                struct gather gather) {
    gather.sources = job->rows->sources;
    gather.rows = job->rows->row_count;
    gather.old_rows = job->old_rows;
    return gather.rows > 0 && gather.old_rows > 0 ? device->backend->gather(device, &gather)
                                                  : OPTIM_OK;
}

static optim_status gather_buffer(const struct device *device, const struct resizing *job,
                                  int buffer) {
    const int64_t row_bytes = buffer < BUFFER_KINDS
                                  ? bytes_of_elements(job->old->layout, buffer, job->row_width)
                                  : value_bits(job->old, buffer) / 8;
    return gather_rows(device, job,
                       (struct gather){.to = buffer_memory(&job->tensor, buffer),
                                       .from = buffer_memory(job->old, buffer),
                                       .row_bytes = row_bytes});
}

static optim_status gather_moments(const struct device *device, const struct resizing *job) {
    struct gather gather = {.new_moments = job->tensor.buffers,
                            .old_moments = job->old->buffers,
                            .row_width = job->row_width,
                            .layout = with_grad_dtype(job->old->layout, NO_GRAD)};
    return gather_rows(device, job, gather);
}

static optim_status gather_state(const struct device *device, const struct resizing *job) {
    const bool cuts_blocks = has_blocks(job->old->layout) && job->row_width % BLOCK_ELEMENTS != 0;
    for (int buffer = FIRST_STATE; !is_replicated(buffer); buffer++) {
        const bool is_of_moment = buffer <= MOMENT2_MAX || holds_bases(buffer);
        if (buffer != GRAD_SUM && value_bits(job->old, buffer) != 0 &&
            !(cuts_blocks && is_of_moment))
            TRY(gather_buffer(device, job, buffer));
    }
    return cuts_blocks ? gather_moments(device, job) : OPTIM_OK;
}

static optim_status fill_new(const struct device *device, const struct resizing *job) {
    if (job->rows->copy_weights)
        TRY(gather_buffer(device, job, WEIGHTS));
    if (!has_state(job->old))
        return OPTIM_OK;
    /* The optimizer's own memory is zeroed. */
    FOR_EACH_STATE (kind)
        if (!job->host.owns_state && has_kind(&job->tensor, kind) && !is_replicated(kind->buffer))
            TRY(device_zero(device, buffer_memory(&job->tensor, kind->buffer),
                            state_bytes(&job->tensor, kind)));
    TRY(gather_state(device, job));
    for (int buffer = STEP; job->host.owns_state && buffer < ALL_BUFFER_KINDS; buffer++)
        TRY(device_copy(device, buffer_memory(&job->tensor, buffer),
                        buffer_memory(job->old, buffer), (size_t)buffer_bytes(job->old, buffer)));
    return OPTIM_OK;
}

static optim_status resize(optim_optimizer *opt, int32_t slot, const optim_new_rows *rows) {
    struct heap *heap = &opt->view.heap;
    struct device_tensor *tensor = &opt->view.tensors[slot];
    struct host_tensor *host = &opt->host_tensors[slot];
    struct resizing job = {.rows = rows, .old = tensor, .tensor = *tensor, .host = *host};
    if (is_sharded(&opt->ranks))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "a sharded optimizer cannot resize; a load with allow_growth appends rows");
    TRY(check_can_reallocate(opt, "resize a tensor"));
    TRY(describe_new(opt, &job));
    TRY(has_ema(tensor) ? expect_unstarted_ema(opt) : OPTIM_OK);

    if (host->owns_state)
        disown_state(&job.host);
    TRY(find_new_state(opt, &job));
    optim_status status = check_filled_buffers(opt, &job);
    if (status == OPTIM_OK)
        status = fill_new(heap->device, &job);
    if (status != OPTIM_OK) {
        release_state(heap, &job.tensor, &job.host);
        return status;
    }

    tensor_will_change(opt, slot);
    release_state(heap, tensor, host);
    job.host.indexing = host->indexing; /* which the checks may have changed */
    *tensor = job.tensor;
    *host = job.host;
    if (host->dims > 0)
        memcpy(host->description.memory, &rows->row_count, sizeof *host->shape);
    tensor_changed(opt, slot);
    return OPTIM_OK;
}

optim_status resize_tensor(optim_optimizer *opt, int32_t slot, const optim_new_rows *rows) {
    return about_tensor(opt, slot, resize(opt, slot, rows));
}
