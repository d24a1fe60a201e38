/* What reading and writing a file on Windows share. */
#ifndef BASE_OS_WINDOWS_FILE_H
#define BASE_OS_WINDOWS_FILE_H

#include <windows.h>

#include "optim.h"

/* It opens a folder too, and keeps nobody else from the file. NULL if it fails. */
static inline HANDLE open_existing(const wchar_t *path, DWORD access) {
    HANDLE file = CreateFileW(path, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                              NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    return file == INVALID_HANDLE_VALUE ? NULL : file;
}

static inline bool is_regular_file(HANDLE file) {
    BY_HANDLE_FILE_INFORMATION facts;
    return GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &facts) &&
           !(facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
}

static inline OVERLAPPED position_at(int64_t offset) {
    return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
}

/* A call counts in 32 bits, and a network drive may refuse far less than that. */
static inline DWORD bytes_for_one_call(size_t wanted) {
    const size_t most = 16 << 20;
    return (DWORD)(wanted < most ? wanted : most);
}

#endif
