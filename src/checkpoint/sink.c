#include "checkpoint/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/location.h"

enum { MOST_LINKS = 40 };

static char *last_component(char *path) {
    char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Replaces the end of the sink's path, from `tail` on. */
static optim_status set_path(struct sink *sink, char *tail, const char *text, size_t length) {
    if (length >= sizeof sink->path - (size_t)(tail - sink->path))
        return FAIL(OPTIM_ERROR_IO, "the path is too long");
    memcpy(tail, text, length);
    tail[length] = '\0';
    return OPTIM_OK;
}

/* A rename would replace a comm rather than its target, which need not exist yet. */
static optim_status follow_links(struct sink *sink) {
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        const ssize_t length = readlink(sink->path, target, sizeof target);
        if (length <= 0)
            return OPTIM_OK;
        TRY(set_path(sink, target[0] == '/' ? sink->path : last_component(sink->path), target,
                     (size_t)length));
    }
    return FAIL(OPTIM_ERROR_IO, "the path has too many symbolic links");
}

static optim_status open_folder(struct sink *sink) {
    char *name = last_component(sink->path);
    const char first = *name;
    if (!first)
        return FAIL(OPTIM_ERROR_IO, "the path does not end in a file's name");
    *name = '\0';
    sink->folder = open(name == sink->path ? "." : sink->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    *name = first;
    sink->name = name;
    return sink->folder < 0 ? system_failure("open its folder") : OPTIM_OK;
}

static optim_status create_temporary(struct sink *sink, mode_t mode) {
    for (unsigned attempt = 0; sink->file < 0; attempt++) {
        (void)snprintf(sink->temporary, sizeof sink->temporary, "liboptim-%ld-%u.tmp",
                       (long)getpid(), attempt);
        sink->file =
            openat(sink->folder, sink->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (sink->file < 0 && errno != EEXIST) {
            sink->temporary[0] = '\0';
            return system_failure("create a file in its folder");
        }
    }
    return OPTIM_OK;
}

static optim_status create_sibling(struct sink *sink) {
    struct stat old;
    if (fstatat(sink->folder, sink->name, &old, 0) != 0)
        return errno == ENOENT ? create_temporary(sink, 0666) : system_failure("look at the file");
    if (!S_ISREG(old.st_mode))
        return FAIL(OPTIM_ERROR_IO, "it exists, and is not a regular file");
    if (faccessat(sink->folder, sink->name, W_OK, AT_EACCESS) != 0)
        return system_failure("replace the file");
    TRY(create_temporary(sink, 0600));
    /* As far as it is allowed: only root gives files away, and some file systems have no modes. */
    (void)!fchown(sink->file, (uid_t)-1, old.st_gid);
    (void)!fchown(sink->file, old.st_uid, (gid_t)-1);
    (void)fchmod(sink->file, old.st_mode & 0777);
    return OPTIM_OK;
}

optim_status open_sink(struct sink *sink, const char *path, const optim_io *io) {
    *sink = (struct sink){.io = io, .folder = -1, .file = -1};
    if (io) {
        REQUIRE(io->write);
        return OPTIM_OK;
    }
    TRY(set_path(sink, sink->path, path, strlen(path)));
    TRY(follow_links(sink));
    TRY(open_folder(sink));
    return create_sibling(sink);
}

optim_status write_to(struct sink *sink, const void *bytes, size_t count) {
    if (sink->io)
        return sink->io->write(sink->io->user, bytes, count)
                   ? OPTIM_OK
                   : FAIL(OPTIM_ERROR_IO, "the write callback failed");
    for (size_t done = 0; done < count;) {
        const ssize_t written = write(sink->file, (const char *)bytes + done, count - done);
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

optim_status commit_sink(struct sink *sink) {
    if (sink->io)
        return OPTIM_OK;
    if (!synced(sink->file))
        return system_failure("sync");
    const int closed = close(sink->file);
    sink->file = -1;
    if (closed != 0)
        return system_failure("close");
    if (renameat(sink->folder, sink->temporary, sink->folder, sink->name) != 0)
        return system_failure("replace the file");
    sink->temporary[0] = '\0';
    return synced(sink->folder)
               ? OPTIM_OK
               : system_failure("sync its folder, though the new file is in place");
}

void close_sink(struct sink *sink) {
    if (sink->file >= 0)
        (void)close(sink->file);
    if (sink->temporary[0])
        (void)unlinkat(sink->folder, sink->temporary, 0);
    if (sink->folder >= 0)
        (void)close(sink->folder);
}
