#include "base/os/input_file.h"

#ifdef _WIN32

#include "base/os/failure.h"
#include "base/os/windows_file.h"
#include "base/os/windows_path.h"

optim_status open_input(struct input_file *input, const char *path, int64_t *length) {
    struct windows_path converted;
    LARGE_INTEGER size;
    input->handle = NULL;
    TRY(to_windows_path(path, &converted));
    input->handle = open_existing(converted.text, GENERIC_READ);
    if (!input->handle)
        return system_failure("open the file");
    if (!is_regular_file(input->handle))
        return FAIL(OPTIM_ERROR_IO, "it is not a regular file");
    if (!GetFileSizeEx(input->handle, &size))
        return system_failure("open the file");
    *length = size.QuadPart;
    return OPTIM_OK;
}

optim_status read_input(const struct input_file *input, int64_t offset, void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        OVERLAPPED position = position_at(offset + (int64_t)done);
        DWORD got = 0;
        if (!ReadFile(input->handle, (char *)bytes + done, bytes_for_one_call(count - done), &got,
                      &position) &&
            GetLastError() != ERROR_HANDLE_EOF)
            return system_failure("read");
        if (got == 0)
            return FAIL(OPTIM_ERROR_IO, "the file shrank while it was being read");
        done += got;
    }
    return OPTIM_OK;
}

void close_input(struct input_file *input) {
    if (input->handle)
        (void)CloseHandle(input->handle);
    input->handle = NULL;
}

#endif
