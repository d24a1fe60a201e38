#include "checkpoint/sink.h"

#include "base/error.h"

optim_status open_sink(struct sink *sink, const char *path, const optim_io *io) {
    *sink = (struct sink){io, CLOSED_OUTPUT};
    if (!io)
        return open_output(&sink->file, path);
    REQUIRE(io->write);
    return OPTIM_OK;
}

optim_status write_to(struct sink *sink, const void *bytes, size_t count) {
    if (!sink->io)
        return write_output(&sink->file, bytes, count);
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
