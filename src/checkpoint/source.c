#include "checkpoint/source.h"

#include <string.h>

#include "base/check.h"
#include "checkpoint/checksum.h"
#include "checkpoint/json.h"
#include "checkpoint/location.h"
#include "checkpoint/parts.h"
#include "checkpoint/settings.h"

/* A call to the system takes longer than copying a small entry, so those are read with their
 * neighbours. Each width of dtype has a part of the file to itself, and so needs a window. */
enum { WINDOWS = 4, WINDOW_BYTES = 16384, LEAST_DIRECT_BYTES = WINDOW_BYTES / 4 };

struct windows {
    int64_t ends[WINDOWS]; /* in the file; 0 if it holds nothing */
    int oldest;
    char bytes[WINDOWS][WINDOW_BYTES];
};

/* `start` is a multiple of WINDOW_BYTES, and within the file. */
static optim_status find_window(const struct source *source, int64_t start, const char **bytes) {
    struct windows *windows = source->windows.memory;
    const int64_t end = lesser(start + WINDOW_BYTES, source->length);
    int i = 0;
    while (i < WINDOWS && windows->ends[i] != end)
        i++;
    if (i == WINDOWS) {
        i = windows->oldest;
        windows->oldest = (i + 1) % WINDOWS;
        windows->ends[i] = 0;
        TRY(read_input(&source->file, start, windows->bytes[i], (size_t)(end - start)));
        windows->ends[i] = end;
    }
    *bytes = windows->bytes[i];
    return OPTIM_OK;
}

static optim_status read_file(const struct source *source, int64_t offset, void *bytes,
                              size_t count) {
    const int64_t within = offset % WINDOW_BYTES;
    const char *window = NULL;
    if (!source->windows.memory || count == 0 || count >= LEAST_DIRECT_BYTES ||
        (int64_t)count > lesser(WINDOW_BYTES - within, source->length - offset))
        return read_input(&source->file, offset, bytes, count);
    TRY(find_window(source, offset - within, &window));
    memcpy(bytes, window + within, count);
    return OPTIM_OK;
}

optim_status read_at(const struct source *source, int64_t offset, void *bytes, size_t count) {
    if (source->io)
        return source->io->read(source->io->user, offset, bytes, count)
                   ? OPTIM_OK
                   : FAIL(OPTIM_ERROR_IO, "the read callback failed at byte %" PRId64, offset);
    return read_file(source, offset, bytes, count);
}

optim_status read_entry(const struct source *source, const struct entry *entry, int64_t offset,
                        void *bytes, size_t count) {
    return read_at(source, source->data_start + entry->begin + offset, bytes, count);
}

/* What people are likely to have in place of a checkpoint. */
static const char *guess_kind(const char *start) {
    if (memcmp(start, "PK\3\4", 4) == 0)
        return "; it is a zip archive, as torch.save writes";
    if (memcmp(start, "\x1f\x8b", 2) == 0)
        return "; it is compressed with gzip";
    return memcmp(start, "version ", 8) == 0 ? "; it may be a Git LFS pointer" : "";
}

static optim_status read_header_length(const struct source *source, uint64_t *bytes) {
    char start[LENGTH_BYTES + 1];
    if (source->length < (int64_t)sizeof start)
        return FAIL(OPTIM_ERROR_BAD_FILE, "the file is truncated: it has only %" PRId64 " bytes",
                    source->length);
    TRY(read_at(source, 0, start, sizeof start));
    memcpy(bytes, start, sizeof *bytes);
    /* Text has no zeros, and no file is as long as it would then claim. */
    if (!may_open_object(start[LENGTH_BYTES]) || *bytes == 0 || !memchr(start, 0, LENGTH_BYTES))
        return FAIL(OPTIM_ERROR_BAD_FILE, "this is not a safetensors file%s", guess_kind(start));
    if (*bytes > MOST_HEADER_BYTES)
        return FAIL(OPTIM_ERROR_BAD_FILE,
                    "the header claims %" PRIu64 " bytes, but the limit is %d", *bytes,
                    MOST_HEADER_BYTES);
    if ((int64_t)*bytes > source->length - LENGTH_BYTES)
        return FAIL(OPTIM_ERROR_BAD_FILE, "the file is truncated: it ends within its header");
    return OPTIM_OK;
}

/* The weights of "a.master" must not pass for the master of "a". */
static void mark_weights(const struct header *header) {
    if (!find_metadata(header, WEIGHTS_KEY, ""))
        return;
    for (size_t i = 0, place = 0; i < header->entry_count; i++)
        header->entries[i].is_weights =
            next_metadata(header, TENSOR_PREFIX, header->entries[i].name, &place) != NULL;
}

static optim_status read_header(struct source *source, bool needs_data) {
    uint64_t bytes = 0;
    TRY(read_header_length(source, &bytes));
    source->data_start = LENGTH_BYTES + (int64_t)bytes;
    TRY(heap_allocate(source->heap, ON_HOST, (size_t)bytes + 1, &source->text));
    TRY(read_at(source, LENGTH_BYTES, source->text.memory, (size_t)bytes));
    TRY(parse_header(source->heap, source->text.memory, (size_t)bytes,
                     needs_data ? source->length - source->data_start : ANY_DATA_BYTES,
                     &source->header));
    source->is_ours = is_our_file(&source->header);
    if (!source->is_ours)
        return OPTIM_OK;
    mark_weights(&source->header);
    make_crc_tables(&source->tables);
    return check_header_checksum(&source->tables, &source->header, &source->version);
}

optim_status open_source(struct source *source, struct heap *heap, const char *path,
                         const optim_io *io) {
    *source = (struct source){.heap = heap, .io = io};
    TRY(check_location(path, io));
    if (io) {
        REQUIRE(io->read);
        TRY(check_count("io.length", io->length, INT64_MAX));
        source->length = io->length;
    } else {
        TRY(open_input(&source->file, path, &source->length));
    }
    TRY(read_header(source, true));
    return io ? OPTIM_OK : heap_allocate(heap, ON_HOST, sizeof(struct windows), &source->windows);
}

optim_status open_header(struct source *source, struct heap *heap, const char *path) {
    *source = (struct source){.heap = heap};
    TRY(open_input(&source->file, path, &source->length));
    return read_header(source, false);
}

void close_source(struct source *source) {
    release_header(source->heap, &source->header);
    heap_release(source->heap, ON_HOST, &source->text);
    heap_release(source->heap, ON_HOST, &source->windows);
    close_input(&source->file);
}

optim_status verify_data(const struct source *source, char *chunk) {
    for (size_t i = 0, place = 0; source->is_ours && i < source->header.entry_count; i++) {
        const struct entry *entry = &source->header.entries[i];
        const int64_t total = entry->end - entry->begin;
        uint32_t crc = 0;
        for (int64_t done = 0; done < total; done += IO_BYTES) {
            TRY(read_entry(source, entry, done, chunk, next_io_bytes(done, total)));
            crc = extend_crc(&source->tables, crc, chunk, next_io_bytes(done, total));
        }
        TRY(check_data_checksum(
            entry, next_metadata(&source->header, DATA_CRC_PREFIX, entry->name, &place), crc));
    }
    return OPTIM_OK;
}
