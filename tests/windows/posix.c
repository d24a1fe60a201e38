#include "windows/posix.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <windows.h>

void *memmem(const void *bytes, size_t count, const void *wanted, size_t wanted_count) {
    for (size_t at = 0; at + wanted_count <= count; at++)
        if (memcmp((const char *)bytes + at, wanted, wanted_count) == 0)
            return (char *)bytes + at;
    return NULL;
}

char *stpcpy(char *to, const char *from) {
    const size_t length = strlen(from);
    return (char *)memcpy(to, from, length + 1) + length;
}

int setenv(const char *name, const char *value, int overwrites) {
    return overwrites || !getenv(name) ? _putenv_s(name, value) : 0;
}

int unsetenv(const char *name) {
    return _putenv_s(name, "");
}

long sysconf(int name) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return name == _SC_PAGESIZE ? (long)system.dwPageSize : -1;
}

static DWORD page_access(int protection) {
    if (protection == PROT_NONE)
        return PAGE_NOACCESS;
    return protection & PROT_WRITE ? PAGE_READWRITE : PAGE_READONLY;
}

void *mmap(void *address, size_t bytes, int protection, int flags, int file, long offset) {
    if (!(flags & MAP_ANONYMOUS) || file != -1 || offset != 0)
        return MAP_FAILED;
    return VirtualAlloc(address, bytes, MEM_RESERVE | MEM_COMMIT, page_access(protection));
}

int mprotect(void *address, size_t bytes, int protection) {
    DWORD before;
    return VirtualProtect(address, bytes, page_access(protection), &before) ? 0 : -1;
}

int munmap(void *address, size_t bytes) {
    (void)bytes;
    return VirtualFree(address, 0, MEM_RELEASE) ? 0 : -1;
}
