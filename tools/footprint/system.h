/* What the operating system says of memory and of paths. */
#ifndef FOOTPRINT_SYSTEM_H
#define FOOTPRINT_SYSTEM_H

#include <stdint.h>

/* Of this process. */
int64_t resident_bytes(void);

/* Of the machine. */
int64_t physical_bytes(void);

enum path_kind { NOTHING_THERE, A_FOLDER, A_FILE };
enum path_kind kind_of_path(const char *path);

#endif
