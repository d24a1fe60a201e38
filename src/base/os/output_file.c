#include "base/os/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/failure.h"

enum { MOST_LINKS = 40 };

static char *last_component(char *path) {
    char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Replaces the end of the output's path, from `tail` on. */
static optim_status set_path(struct output_file *output, char *tail, const char *text,
                             size_t length) {
    if (length >= sizeof output->path - (size_t)(tail - output->path))
        return FAIL(OPTIM_ERROR_IO, "the path is too long");
    memcpy(tail, text, length);
    tail[length] = '\0';
    return OPTIM_OK;
}

/* A rename would replace a comm rather than its target, which need not exist yet. */
static optim_status follow_links(struct output_file *output) {
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        const ssize_t length = readlink(output->path, target, sizeof target);
        if (length <= 0)
            return OPTIM_OK;
        TRY(set_path(output, target[0] == '/' ? output->path : last_component(output->path), target,
                     (size_t)length));
    }
    return FAIL(OPTIM_ERROR_IO, "the path has too many symbolic links");
}

static optim_status open_folder(struct output_file *output) {
    char *name = last_component(output->path);
    const char first = *name;
    if (!first)
        return FAIL(OPTIM_ERROR_IO, "the path does not end in a file's name");
    *name = '\0';
    output->folder =
        open(name == output->path ? "." : output->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    *name = first;
    output->name = name;
    return output->folder < 0 ? system_failure("open its folder") : OPTIM_OK;
}

static optim_status create_temporary(struct output_file *output, mode_t mode) {
    for (unsigned attempt = 0; output->file < 0; attempt++) {
        (void)snprintf(output->temporary, sizeof output->temporary, "liboptim-%ld-%u.tmp",
                       (long)getpid(), attempt);
        output->file = openat(output->folder, output->temporary,
                              O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (output->file < 0 && errno != EEXIST) {
            output->temporary[0] = '\0';
            return system_failure("create a file in its folder");
        }
    }
    return OPTIM_OK;
}

static optim_status create_sibling(struct output_file *output) {
    struct stat old;
    if (fstatat(output->folder, output->name, &old, 0) != 0)
        return errno == ENOENT ? create_temporary(output, 0666)
                               : system_failure("look at the file");
    if (!S_ISREG(old.st_mode))
        return FAIL(OPTIM_ERROR_IO, "it exists, and is not a regular file");
    if (faccessat(output->folder, output->name, W_OK, AT_EACCESS) != 0)
        return system_failure("replace the file");
    TRY(create_temporary(output, 0600));
    /* As far as it is allowed: only root gives files away, and some file systems have no modes. */
    (void)!fchown(output->file, (uid_t)-1, old.st_gid);
    (void)!fchown(output->file, old.st_uid, (gid_t)-1);
    (void)fchmod(output->file, old.st_mode & 0777);
    return OPTIM_OK;
}

optim_status open_output(struct output_file *output, const char *path) {
    *output = CLOSED_OUTPUT;
    TRY(set_path(output, output->path, path, strlen(path)));
    TRY(follow_links(output));
    TRY(open_folder(output));
    return create_sibling(output);
}

optim_status write_output(struct output_file *output, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t written = write(output->file, (const char *)bytes + done, count - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return system_failure("write");
    }
    return OPTIM_OK;
}

/* EINVAL comes from a file system that has no such thing as a sync. */
static bool synced(int descriptor) {
    return fsync(descriptor) == 0 || errno == EINVAL;
}

optim_status commit_output(struct output_file *output) {
    if (!synced(output->file))
        return system_failure("sync");
    const int closed = close(output->file);
    output->file = -1;
    if (closed != 0)
        return system_failure("close");
    if (renameat(output->folder, output->temporary, output->folder, output->name) != 0)
        return system_failure("replace the file");
    output->temporary[0] = '\0';
    return synced(output->folder)
               ? OPTIM_OK
               : system_failure("sync its folder, though the new file is in place");
}

void close_output(struct output_file *output) {
    if (output->file >= 0)
        (void)close(output->file);
    if (output->temporary[0])
        (void)unlinkat(output->folder, output->temporary, 0);
    if (output->folder >= 0)
        (void)close(output->folder);
}
