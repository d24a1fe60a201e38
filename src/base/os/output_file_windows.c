#include "base/os/output_file.h"

#ifdef _WIN32

#include <stdio.h>
#include <wchar.h>

#include "base/os/failure.h"
#include "base/os/windows_file.h"

enum { REPLACE_ATTEMPTS = 20, MILLISECONDS_BETWEEN = 50, NAME_BYTES = 64 };

static size_t length_of_folder(const struct windows_path *path) {
    const wchar_t *separator = wcsrchr(path->text, L'\\');
    return separator ? (size_t)(separator + 1 - path->text) : 0;
}

static bool is_link(const struct windows_path *path) {
    const DWORD attributes = GetFileAttributesW(path->text);
    return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_REPARSE_POINT;
}

/* A rename would replace a link rather than its target. */
static optim_status follow_links(struct windows_path *path, HANDLE target) {
    if (!is_link(path))
        return OPTIM_OK;
    const DWORD length = GetFinalPathNameByHandleW(target, path->text, MOST_PATH_UNITS, 0);
    if (length == 0)
        return system_failure("follow the link");
    return length < MOST_PATH_UNITS ? OPTIM_OK : FAIL(OPTIM_ERROR_IO, "the path is too long");
}

static optim_status check_old_file(struct windows_path *path, HANDLE old) {
    if (!is_regular_file(old))
        return FAIL(OPTIM_ERROR_IO, "it exists, and is not a regular file");
    TRY(follow_links(path, old));
    const DWORD attributes = GetFileAttributesW(path->text);
    if (attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_READONLY)
        return FAIL(OPTIM_ERROR_IO, "cannot replace the file: it is read-only");
    return OPTIM_OK;
}

/* Leaves `acl` alone on a file system that has none. */
static optim_status read_acl(const struct windows_path *path, struct attribute_scratch *scratch,
                             void **acl) {
    DWORD bytes = 0;
    if (GetFileSecurityW(path->text, DACL_SECURITY_INFORMATION, scratch, sizeof *scratch, &bytes))
        *acl = scratch;
    else if (GetLastError() != ERROR_NOT_SUPPORTED && GetLastError() != ERROR_INVALID_FUNCTION)
        return system_failure("keep the file's ACL");
    return OPTIM_OK;
}

static optim_status name_temporary(struct output_file *output, unsigned attempt) {
    char name[NAME_BYTES];
    const size_t folder = length_of_folder(&output->path);
    (void)snprintf(name, sizeof name, "liboptim-%lu-%u.tmp", GetCurrentProcessId(), attempt);
    output->temporary = output->path;
    return MultiByteToWideChar(CP_UTF8, 0, name, -1, output->temporary.text + folder,
                               (int)(MOST_PATH_UNITS - folder))
               ? OPTIM_OK
               : FAIL(OPTIM_ERROR_IO, "the path is too long");
}

static bool set_delete_on_close(HANDLE file, bool deletes) {
    FILE_DISPOSITION_INFO disposition = {deletes};
    return SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition);
}

/* A name that another thread's save holds gives ERROR_ACCESS_DENIED, as a folder that is not ours
 * does, since that file is waiting to be deleted. So no two saves of a process try the same one. */
static optim_status create_temporary(struct output_file *output, void *acl) {
    static volatile LONG attempts;
    SECURITY_ATTRIBUTES security = {.nLength = sizeof security, .lpSecurityDescriptor = acl};
    HANDLE file;
    do {
        TRY(name_temporary(output, (unsigned)InterlockedIncrement(&attempts)));
        file = CreateFileW(output->temporary.text, GENERIC_WRITE | DELETE, 0, &security, CREATE_NEW,
                           FILE_ATTRIBUTE_NORMAL, NULL);
    } while (file == INVALID_HANDLE_VALUE && GetLastError() == ERROR_FILE_EXISTS);
    if (file == INVALID_HANDLE_VALUE)
        return system_failure(GetLastError() == ERROR_PATH_NOT_FOUND
                                  ? "open its folder"
                                  : "create a file in its folder");
    output->file = file;
    output->has_temporary = true;
    output->deletes_on_close = set_delete_on_close(file, true);
    return OPTIM_OK;
}

optim_status open_output(struct output_file *output, const char *path,
                         struct attribute_scratch *scratch) {
    void *acl = NULL;
    *output = CLOSED_OUTPUT;
    TRY(to_windows_path(path, &output->path));
    if (!output->path.text[length_of_folder(&output->path)])
        return FAIL(OPTIM_ERROR_IO, "the path does not end in a file's name");
    HANDLE old = open_existing(output->path.text, FILE_READ_ATTRIBUTES);
    if (old) {
        const optim_status status = check_old_file(&output->path, old);
        (void)CloseHandle(old);
        TRY(status);
        TRY(read_acl(&output->path, scratch, &acl));
    } else if (GetLastError() != ERROR_FILE_NOT_FOUND && GetLastError() != ERROR_PATH_NOT_FOUND) {
        return system_failure("look at the file");
    } else if (is_link(&output->path)) {
        return FAIL(OPTIM_ERROR_IO, "it is a link whose target does not exist");
    }
    return create_temporary(output, acl);
}

optim_status write_output(struct output_file *output, int64_t offset, const void *bytes,
                          size_t count) {
    for (size_t done = 0; done < count;) {
        OVERLAPPED position = position_at(offset + (int64_t)done);
        DWORD written = 0;
        if (!WriteFile(output->file, (const char *)bytes + done, bytes_for_one_call(count - done),
                       &written, &position))
            return system_failure("write");
        done += written;
    }
    return OPTIM_OK;
}

/* An open file can be neither moved nor replaced, and virus scanners briefly open each new one. */
static optim_status replace(const struct output_file *output) {
    for (int attempt = 1;; attempt++) {
        if (MoveFileExW(output->temporary.text, output->path.text,
                        MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH))
            return OPTIM_OK;
        if (GetLastError() != ERROR_ACCESS_DENIED && GetLastError() != ERROR_SHARING_VIOLATION)
            return system_failure("replace the file");
        if (attempt == REPLACE_ATTEMPTS)
            return system_failure("replace the file, which a program may have open");
        Sleep(MILLISECONDS_BETWEEN);
    }
}

optim_status commit_output(struct output_file *output) {
    if (!FlushFileBuffers(output->file))
        return system_failure("sync");
    if (output->deletes_on_close && !set_delete_on_close(output->file, false))
        return system_failure("keep the new file");
    const bool closed = CloseHandle(output->file);
    output->file = NULL;
    if (!closed)
        return system_failure("close");
    TRY(replace(output));
    output->has_temporary = false;
    return OPTIM_OK;
}

void close_output(struct output_file *output) {
    if (output->file)
        (void)CloseHandle(output->file);
    if (output->has_temporary)
        (void)DeleteFileW(output->temporary.text);
}

#endif
