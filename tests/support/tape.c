#include "support/tape.h"

static bool write_tape(void *user, const void *bytes, size_t count) {
    struct tape *tape = user;
    if (++tape->calls == tape->failing_call)
        return false;
    if (tape->length + count > tape->capacity) {
        tape->capacity = 2 * (tape->length + count);
        char *larger = make_scratch(tape->capacity);
        tape->bytes = tape->length ? memcpy(larger, tape->bytes, tape->length) : larger;
    }
    memcpy(tape->bytes + tape->length, bytes, count);
    tape->length += count;
    return true;
}

static bool read_tape(void *user, int64_t offset, void *bytes, size_t count) {
    struct tape *tape = user;
    EXPECT(offset >= 0 && (size_t)offset + count <= tape->length);
    memcpy(bytes, tape->bytes + offset, count);
    return ++tape->calls != tape->failing_call;
}

optim_status save_tape(optim_optimizer *optimizer, struct tape *tape, optim_save_options options) {
    const optim_io io = {OPTIM_IO_INIT, .user = tape, .write = write_tape};
    tape->length = 0;
    tape->calls = 0;
    options.io = &io;
    return optim_save(optimizer, &options);
}

optim_status load_tape(optim_optimizer *optimizer, struct tape *tape, optim_load_options options) {
    const optim_io io = {OPTIM_IO_INIT, .user = tape, .read = read_tape,
                         .length = (int64_t)tape->length};
    tape->calls = 0;
    options.io = &io;
    return optim_load(optimizer, &options);
}
