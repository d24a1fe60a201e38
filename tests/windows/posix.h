/* The little of POSIX that the tests use and MinGW lacks. The build puts it before each of them. */
#ifndef WINDOWS_POSIX_H
#define WINDOWS_POSIX_H

#include <stddef.h>

enum { _SC_PAGESIZE };

void *memmem(const void *bytes, size_t count, const void *wanted, size_t wanted_count);
char *stpcpy(char *to, const char *from);
int setenv(const char *name, const char *value, int overwrites);
int unsetenv(const char *name);
long sysconf(int name);

#endif
