#include "checkpoint/sink.h"

#include "base/error.h"

optim_status open_sink(struct sink *sink, const char *path, const optim_io *io,
                       struct attribute_scratch *scratch) {
    *sink = (struct sink){io, CLOSED_OUTPUT, 0};
    if (!io)
        return open_output(&sink->file, path, scratch);
    REQUIRE(io->write);
    return OPTIM_OK;
}

optim_status write_to(struct sink *sink, const void *bytes, size_t count) {
    const int64_t offset = sink->offset;
    sink->offset += (int64_t)count;
    if (!sink->io)
        return write_output(&sink->file, offset, bytes, count);
    return sink->io->write(sink->io->user, bytes, count)
               ? OPTIM_OK
               : FAIL(OPTIM_ERROR_IO, "the write callback failed");
}

optim_status commit_sink(struct sink *sink) {
    return sink->io ? OPTIM_OK : commit_output(&sink->file);
}

void close_sink(struct sink *sink) {
    close_output(&sink->file);
}
