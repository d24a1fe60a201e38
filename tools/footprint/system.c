#include "system.h"

#include "program.h"

#ifdef _WIN32

#include <windows.h>

#include <psapi.h>

#include "base/os/windows_path.h"

enum path_kind kind_of_path(const char *path) {
    struct windows_path converted;
    const DWORD attributes = to_windows_path(path, &converted) == OPTIM_OK
                                 ? GetFileAttributesW(converted.text)
                                 : INVALID_FILE_ATTRIBUTES;
    if (attributes == INVALID_FILE_ATTRIBUTES)
        return NOTHING_THERE;
    return attributes & FILE_ATTRIBUTE_DIRECTORY ? A_FOLDER : A_FILE;
}

int64_t resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters;
    if (!GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters))
        fail("the system does not tell this process's memory");
    return (int64_t)counters.WorkingSetSize;
}

int64_t physical_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullTotalPhys : INT64_MAX;
}

#else

#include <sys/stat.h>
#include <unistd.h>

enum path_kind kind_of_path(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return NOTHING_THERE;
    return S_ISDIR(facts.st_mode) ? A_FOLDER : A_FILE;
}

int64_t physical_bytes(void) {
    return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

#ifdef __APPLE__

#include <mach/mach.h>

int64_t resident_bytes(void) {
    task_vm_info_data_t info;
    mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
    if (task_info(mach_task_self(), TASK_VM_INFO, (task_info_t)&info, &count) != KERN_SUCCESS)
        fail("the system does not tell this process's memory");
    return (int64_t)info.phys_footprint;
}

#else

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* This file counts the pages, where others in /proc lag by some for each thread. */
int64_t resident_bytes(void) {
    char text[4096] = "";
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    const char *field = file && fread(text, 1, sizeof text - 1, file) ? strstr(text, "Rss:") : NULL;
    if (!field)
        fail("/proc/self/smaps_rollup does not tell this process's memory");
    fclose(file);
    return 1024 * strtoll(field + strlen("Rss:"), NULL, 10);
}

#endif
#endif
