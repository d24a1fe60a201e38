/* Giving a new file the owner, mode, ACL and other attributes of the one that it will replace. */
#ifndef BASE_OS_ACCESS_RULES_H
#define BASE_OS_ACCESS_RULES_H

#include <linux/limits.h>
#include <sys/stat.h>

#include "optim.h"

/* Too large for a thread's stack. */
struct attribute_scratch {
    char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
};

/* Nobody gains access. It fails only if an ACL cannot be kept. */
optim_status copy_access_rules(int file, const char *old_path, const struct stat *old,
                               struct attribute_scratch *scratch);

#endif
