#include "checkpoint/save.h"

#include "base/check.h"
#include "base/os/output_file.h"
#include "checkpoint/compose.h"
#include "checkpoint/json.h"
#include "checkpoint/location.h"
#include "checkpoint/rank0_io.h"
#include "core/step/options.h"
#include "core/tensors/describe.h"

struct saver {
    struct contents contents;
    struct allocation part_storage, chunk;
    size_t waiting;     /* bytes in the chunk, which are still to be written */
    const optim_io *io; /* the caller's callback, which only appends; or else a file is written */
    struct output_file file;
    int64_t offset; /* of the next write */
};

static optim_status write_bytes(struct saver *saver, const void *bytes, size_t count) {
    const int64_t offset = saver->offset;
    saver->offset += (int64_t)count;
    if (!saver->io)
        return write_output(&saver->file, offset, bytes, count);
    return saver->io->write(saver->io->user, bytes, count)
               ? OPTIM_OK
               : FAIL(OPTIM_ERROR_IO, "the write callback failed");
}

static optim_status check_metadata(const optim_save_options *options) {
    TRY(check_count("metadata_count", options->metadata_count, MOST_HEADER_BYTES));
    for (int64_t i = 0; i < options->metadata_count; i++) {
        REQUIRE(options->metadata_keys);
        REQUIRE(options->metadata_values);
        const char *key = options->metadata_keys[i], *value = options->metadata_values[i];
        if (!key || !value || !is_utf8(key) || !is_utf8(value))
            return FAIL(OPTIM_ERROR_INVALID,
                        "key or value %" PRId64 " of the metadata is NULL or not UTF-8", i);
        if (is_our_key(key))
            return FAIL(OPTIM_ERROR_INVALID, "the metadata key %s begins with \"" OUR_PREFIX "\"",
                        quote(key).text);
    }
    return OPTIM_OK;
}

static optim_status check_savable(const optim_optimizer *opt) {
    TRY(check_intact(opt));
    TRY(check_not_capturing(opt, "save"));
    if (loss_scale_is_behind(opt))
        return FAIL(OPTIM_ERROR_INVALID, "a step is under way: call optim_finish before saving");
    FOR_EACH_TENSOR (opt, slot)
        if (host_tensor_at(opt, slot)->name && !is_utf8(host_tensor_at(opt, slot)->name))
            return with_tensor_context(FAIL(OPTIM_ERROR_INVALID, "its name is not UTF-8"),
                                       host_tensor_at(opt, slot)->id, NULL);
    return OPTIM_OK;
}

/* Wide dtypes come first, which aligns every entry without the gaps that the format forbids. */
static optim_status list_parts(optim_optimizer *opt, struct saver *saver) {
    struct contents *contents = &saver->contents;
    TRY(heap_allocate(heap_of(opt), ON_HOST,
                      (size_t)slot_count_of(opt) * ALL_BUFFER_KINDS * sizeof *contents->parts,
                      &saver->part_storage));
    contents->parts = saver->part_storage.memory;
    for (int width = sizeof(double); width > 0; width /= 2)
        FOR_EACH_TENSOR (opt, slot) {
            const struct device_tensor global = unsharded_tensor(opt, slot);
            for (int buffer = contents->options->weights ? WEIGHTS : FIRST_STATE;
                 buffer < ALL_BUFFER_KINDS; buffer++) {
                const struct part part = part_of(&global, buffer);
                if (dtype_width(part.dtype) == width)
                    contents->parts[contents->part_count++] =
                        (struct saved_part){.part = part, .slot = slot, .buffer = buffer};
            }
        }
    return OPTIM_OK;
}

/* A caller may have written anything to buffers of its own, and a load would refuse these. */
static optim_status check_loadable(int buffer, const void *values) {
    if (buffer == STEP)
        return check_count("step", *(const int64_t *)values, INT64_MAX);
    return buffer == MOMENT_FACTORS ? check_factors(values) : OPTIM_OK;
}

enum pass { SUMMING, WRITING };

static optim_status write_chunk(struct saver *saver) {
    const size_t bytes = saver->waiting;
    saver->waiting = 0;
    return bytes ? write_bytes(saver, saver->chunk.memory, bytes) : OPTIM_OK;
}

/* Small parts are written together. Their order keeps each aligned in the chunk. */
static optim_status stream_shard(optim_optimizer *opt, struct saver *saver,
                                 struct saved_part *saved, int32_t rank, enum pass pass) {
    const int64_t total = bytes_of_codes(
        saved->part.bits, shard_of_part(opt, saved->slot, saved->buffer, rank).count);
    for (int64_t done = 0; done < total; done += IO_BYTES) {
        const size_t bytes = next_io_bytes(done, total);
        if (saver->waiting + bytes > IO_BYTES)
            TRY(write_chunk(saver));
        char *chunk = (char *)saver->chunk.memory + saver->waiting;
        TRY(fetch_part(
            opt, rank,
            (struct wanted){host_tensor_at(opt, saved->slot)->id, saved->buffer, done, bytes},
            chunk));
        TRY(about_tensor(opt, saved->slot, check_loadable(saved->buffer, chunk)));
        saved->crc = extend_crc(&saver->contents.tables, saved->crc, chunk, bytes);
        if (pass == WRITING)
            saver->waiting += bytes;
    }
    return OPTIM_OK;
}

/* Each checksum is of the copy that was written, whatever another thread does to the original. */
static optim_status stream_parts(optim_optimizer *opt, struct saver *saver, enum pass pass) {
    for (size_t i = 0; i < saver->contents.part_count; i++) {
        struct saved_part *saved = &saver->contents.parts[i];
        const uint32_t in_header = saved->crc;
        saved->crc = 0;
        for (int32_t rank = 0; rank < ranks_of(opt)->size; rank++)
            TRY(stream_shard(opt, saver, saved, rank, pass));
        if (pass == WRITING && saver->io && saved->crc != in_header)
            return about_tensor(
                opt, saved->slot,
                FAIL(OPTIM_ERROR_INVALID,
                     "its %s changed during the save, so what was written will not load",
                     buffer_name(saved->buffer)));
    }
    return write_chunk(saver);
}

static optim_status write_header(struct saver *saver) {
    const struct text *text = &saver->contents.text;
    const uint64_t length = text->length;
    fill_in_checksums(&saver->contents);
    saver->offset = 0;
    TRY(write_bytes(saver, &length, LENGTH_BYTES));
    return write_bytes(saver, text->storage.memory, text->length);
}

static optim_status save(optim_optimizer *opt, struct saver *saver) {
    _Static_assert(sizeof(struct attribute_scratch) <= IO_BYTES, "the chunk serves as scratch");
    const optim_io *io = saver->io;
    TRY(heap_allocate(heap_of(opt), ON_HOST, IO_BYTES, &saver->chunk));
    if (io)
        REQUIRE(io->write);
    else
        TRY(open_output(&saver->file, saver->contents.options->path, saver->chunk.memory));
    TRY(list_parts(opt, saver));
    make_crc_tables(&saver->contents.tables);
    TRY(compose_header(&saver->contents));

    /* The checksums come before the data, so they take a pass of their own or are written last. */
    if (io) {
        TRY(stream_parts(opt, saver, SUMMING));
        TRY(write_header(saver));
        return stream_parts(opt, saver, WRITING);
    }
    saver->offset = LENGTH_BYTES + (int64_t)saver->contents.text.length;
    TRY(stream_parts(opt, saver, WRITING));
    TRY(write_header(saver));
    return commit_output(&saver->file);
}

static optim_status write_file(optim_optimizer *opt, const optim_save_options *options) {
    struct heap *heap = heap_of(opt);
    struct saver saver = {.contents = {.opt = opt, .options = options, .text = {.heap = heap}},
                          .io = options->io,
                          .file = CLOSED_OUTPUT};
    const optim_status status = save(opt, &saver);
    close_output(&saver.file);
    release_composed(&saver.contents);
    heap_release(heap, ON_HOST, &saver.part_storage);
    heap_release(heap, ON_HOST, &saver.chunk);
    TRY(dismiss_ranks(opt));
    return with_file_context(status, options->path);
}

static optim_status check_request(const optim_optimizer *opt, const optim_save_options *options) {
    TRY(check_location(options->path, options->io));
    TRY(check_metadata(options));
    return check_savable(opt);
}

optim_status save_checkpoint(optim_optimizer *opt, const optim_save_options *options,
                             optim_status own) {
    const struct call call = {
        .kind = SAVING, .id_count = OPTIM_ALL_TENSORS, .arguments = options->weights};
    TRY(check_consistency(ranks_of(opt), &call,
                          own == OPTIM_OK ? check_request(opt, options) : own));
    TRY(sync_weights(ranks_of(opt), NEW_WEIGHTS));
    return all_reduce_status(ranks_of(opt), ranks_of(opt)->rank == 0 ? write_file(opt, options)
                                                                     : serve_parts(opt));
}
