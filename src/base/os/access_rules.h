/* Giving a new file the owner, mode, ACL and other attributes of the one that it will replace. */
#ifndef BASE_OS_ACCESS_RULES_H
#define BASE_OS_ACCESS_RULES_H

#include <sys/stat.h>

#include "optim.h"

/* Linux's limit, on a value and on the list of names. */
enum { MOST_ATTRIBUTE_BYTES = 64 * 1024 };

/* Too large for a thread's stack. */
struct attribute_scratch {
    char names[MOST_ATTRIBUTE_BYTES], value[MOST_ATTRIBUTE_BYTES];
};

/* Nobody gains access. It fails only if an ACL cannot be kept. */
optim_status copy_access_rules(int file, const char *old_path, const struct stat *old,
                               struct attribute_scratch *scratch);

#endif
