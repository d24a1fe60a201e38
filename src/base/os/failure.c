#include "base/os/failure.h"

#if defined(_WIN32)

#include <windows.h>

void set_system_error(const char *action) {
    enum { MOST_UNITS = 200 };
    const DWORD code = GetLastError();
    const DWORD as_one_line =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    wchar_t wide[MOST_UNITS];
    char cause[3 * MOST_UNITS];
    const DWORD units = FormatMessageW(as_one_line, NULL, code, 0, wide, MOST_UNITS, NULL);
    int bytes = WideCharToMultiByte(CP_UTF8, 0, wide, (int)units, cause, sizeof cause, NULL, NULL);
    while (bytes > 0 && (cause[bytes - 1] == ' ' || cause[bytes - 1] == '.'))
        bytes--;
    set_error("cannot %s: %.*s (error %lu)", action, bytes, cause, code);
}

#elif defined(__linux__)

void set_system_error(const char *action) {
    set_error("cannot %s: %m", action);
}

#else

#include <errno.h>
#include <string.h>

void set_system_error(const char *action) {
    char cause[MESSAGE_BYTES / 2] = "";
    (void)strerror_r(errno, cause, sizeof cause);
    set_error("cannot %s: %s", action, cause);
}

#endif
