#include "base/os/access_rules.h"

#ifndef _WIN32

#include <unistd.h>

#include "base/os/failure.h"

#ifdef __APPLE__

#include <copyfile.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/acl.h>

/* An empty ACL takes away what the folder handed down. */
static optim_status copy_acl(int file, const char *old_path) {
    acl_t acl = acl_get_file(old_path, ACL_TYPE_EXTENDED);
    const bool has_acl = acl != NULL;
    if (!has_acl && errno == ENOENT)
        acl = acl_init(0);
    if (!acl)
        return errno == ENOTSUP ? OPTIM_OK : system_failure("keep the file's ACL");
    const bool kept = acl_set_fd_np(file, acl, ACL_TYPE_EXTENDED) == 0 || !has_acl;
    const optim_status status = kept ? OPTIM_OK : system_failure("keep the file's ACL");
    (void)acl_free(acl);
    return status;
}

static optim_status copy_attributes(int file, const char *old_path,
                                    struct attribute_scratch *scratch) {
    const int old = open(old_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    (void)scratch;
    if (old >= 0) {
        (void)fcopyfile(old, file, NULL, COPYFILE_XATTR);
        (void)close(old);
    }
    return copy_acl(file, old_path);
}

#else

#include <string.h>
#include <sys/xattr.h>

static bool is_acl(const char *name) {
    return strncmp(name, "system.", strlen("system.")) == 0;
}

/* These vouch for the old contents, so a write would drop them too. */
static bool is_about_contents(const char *name) {
    return strcmp(name, "security.ima") == 0 || strcmp(name, "security.evm") == 0 ||
           strcmp(name, "security.capability") == 0;
}

static optim_status copy_attributes(int file, const char *old_path,
                                    struct attribute_scratch *scratch) {
    /* What the folder handed down is not the old file's. */
    (void)fremovexattr(file, "system.posix_acl_access");
    const ssize_t length = listxattr(old_path, scratch->names, sizeof scratch->names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(scratch->names + at) + 1) {
        const char *name = scratch->names + at;
        if (is_about_contents(name))
            continue;
        const ssize_t bytes = getxattr(old_path, name, scratch->value, sizeof scratch->value);
        const bool copied =
            bytes >= 0 && fsetxattr(file, name, scratch->value, (size_t)bytes, 0) == 0;
        if (!copied && is_acl(name))
            return system_failure("keep the file's ACL");
    }
    return OPTIM_OK;
}

#endif

/* Only root gives files away, and some file systems have no owners or modes. */
optim_status copy_access_rules(int file, const char *old_path, const struct stat *old,
                               struct attribute_scratch *scratch) {
    mode_t mode = old->st_mode & 0777;
    /* Another group's members were among the others. */
    if (fchown(file, (uid_t)-1, old->st_gid) != 0)
        mode &= (mode_t)(~(mode_t)S_IRWXG | mode << 3);
    TRY(copy_attributes(file, old_path, scratch));
    (void)fchmod(file, mode);
    (void)!fchown(file, old->st_uid, (gid_t)-1);
    return OPTIM_OK;
}

#endif
