/* A path in UTF-8, as Windows takes it. */
#ifndef BASE_OS_WINDOWS_PATH_H
#define BASE_OS_WINDOWS_PATH_H

#include "optim.h"

enum { MOST_PATH_UNITS = 4096 };

/* Absolute, and in the form that may be longer than 260 characters. */
struct windows_path {
    wchar_t text[MOST_PATH_UNITS];
};

optim_status to_windows_path(const char *path, struct windows_path *converted);

#endif
