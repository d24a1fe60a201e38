#include "base/os/windows_path.h"

#ifdef _WIN32

#include <wchar.h>
#include <windows.h>

#include "base/os/failure.h"

static optim_status too_long(void) {
    return FAIL(OPTIM_ERROR_IO, "the path is too long");
}

static bool starts_with(const wchar_t *text, const wchar_t *start) {
    return wcsncmp(text, start, wcslen(start)) == 0;
}

static optim_status replace_start(struct windows_path *path, size_t dropped, const wchar_t *start) {
    const size_t added = wcslen(start), kept = wcslen(path->text + dropped) + 1;
    if (added + kept > MOST_PATH_UNITS)
        return too_long();
    wmemmove(path->text + added, path->text + dropped, kept);
    wmemcpy(path->text, start, added);
    return OPTIM_OK;
}

optim_status to_windows_path(const char *path, struct windows_path *converted) {
    struct windows_path given;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given.text, MOST_PATH_UNITS))
        return GetLastError() == ERROR_INSUFFICIENT_BUFFER
                   ? too_long()
                   : FAIL(OPTIM_ERROR_IO, "the path is not valid UTF-8");
    /* Windows resolves no "/" or ".." in the long form, so that comes first. */
    const DWORD length = GetFullPathNameW(given.text, MOST_PATH_UNITS, converted->text, NULL);
    if (length == 0)
        return system_failure("resolve the path");
    if (length >= MOST_PATH_UNITS)
        return too_long();
    if (starts_with(converted->text, L"\\\\?\\") || starts_with(converted->text, L"\\\\.\\"))
        return OPTIM_OK;
    return starts_with(converted->text, L"\\\\") ? replace_start(converted, 2, L"\\\\?\\UNC\\")
                                                 : replace_start(converted, 0, L"\\\\?\\");
}

#endif
