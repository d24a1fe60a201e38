#include "base/os/input_file.h"

#ifndef _WIN32

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/failure.h"

optim_status open_input(struct input_file *input, const char *path, int64_t *length) {
    struct stat facts;
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    input->is_open = input->descriptor >= 0;
    if (!input->is_open || fstat(input->descriptor, &facts) != 0)
        return system_failure("open the file");
    if (!S_ISREG(facts.st_mode))
        return FAIL(OPTIM_ERROR_IO, "it is not a regular file");
    *length = facts.st_size;
    return OPTIM_OK;
}

optim_status read_input(const struct input_file *input, int64_t offset, void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t got =
            pread(input->descriptor, (char *)bytes + done, count - done, offset + (int64_t)done);
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return FAIL(OPTIM_ERROR_IO, "the file shrank while it was being read");
        else if (errno != EINTR)
            return system_failure("read");
    }
    return OPTIM_OK;
}

void close_input(struct input_file *input) {
    if (input->is_open)
        (void)close(input->descriptor);
    input->is_open = false;
}

#endif
