#include "base/os/output_file.h"

#ifndef _WIN32

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/failure.h"

/* glibc names it only from 2.19 on. */
#if defined(__linux__) && !defined(O_TMPFILE)
#define O_TMPFILE (020000000 | O_DIRECTORY)
#endif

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

/* A rename would replace a link rather than its target, which need not exist yet. */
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

struct descriptor_path {
    char text[32];
};

static struct descriptor_path path_of(int descriptor) {
    struct descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

/* Creates the file under a name that is not taken, or gives one to the file that has none. */
static optim_status take_temporary_name(struct output_file *output, mode_t mode) {
    for (unsigned attempt = 0;; attempt++) {
        (void)snprintf(output->temporary, sizeof output->temporary, "liboptim-%ld-%u.tmp",
                       (long)getpid(), attempt);
        if (output->how == WITHOUT_NAME) {
            if (linkat(AT_FDCWD, path_of(output->file).text, output->folder, output->temporary,
                       AT_SYMLINK_FOLLOW) == 0)
                return OPTIM_OK;
        } else {
            output->file = openat(output->folder, output->temporary,
                                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
            if (output->file >= 0)
                return OPTIM_OK;
        }
        if (errno != EEXIST) {
            output->temporary[0] = '\0';
            return system_failure("create a file in its folder");
        }
    }
}

/* Not every file system has files without names, and naming one takes /proc. */
static optim_status create_file(struct output_file *output, mode_t mode) {
#ifdef O_TMPFILE
    output->file = openat(output->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    if (output->file >= 0 && access(path_of(output->file).text, F_OK) == 0) {
        output->how = WITHOUT_NAME;
        return OPTIM_OK;
    }
    if (output->file >= 0)
        (void)close(output->file);
#endif
    return take_temporary_name(output, mode);
}

/* A link in /proc still leads to a file that has been removed, but its text does not. */
static bool has_no_name(const struct stat *file, const char *followed_path) {
    struct stat named;
    return file->st_nlink == 0 &&
           (stat(followed_path, &named) != 0 || named.st_ino != file->st_ino);
}

static optim_status open_in_place(struct output_file *output, const char *path, off_t bytes) {
    if (bytes != 0)
        return FAIL(OPTIM_ERROR_IO,
                    "it has no name, so it cannot be replaced safely; empty it first");
    output->how = IN_PLACE;
    output->file = open(path, O_WRONLY | O_CLOEXEC);
    return output->file < 0 ? system_failure("open the file") : OPTIM_OK;
}

optim_status open_output(struct output_file *output, const char *path,
                         struct attribute_scratch *scratch) {
    struct stat old;
    *output = CLOSED_OUTPUT;
    TRY(set_path(output, output->path, path, strlen(path)));
    TRY(follow_links(output));
    if (stat(path, &old) == 0 && S_ISREG(old.st_mode) && has_no_name(&old, output->path))
        return open_in_place(output, path, old.st_size);
    TRY(open_folder(output));
    if (stat(path, &old) != 0)
        return errno == ENOENT ? create_file(output, 0666) : system_failure("look at the file");
    if (!S_ISREG(old.st_mode))
        return FAIL(OPTIM_ERROR_IO, "it exists, and is not a regular file");
    if (faccessat(output->folder, output->name, W_OK, AT_EACCESS) != 0)
        return system_failure("replace the file");
    TRY(create_file(output, 0600));
    return copy_access_rules(output->file, output->path, &old, scratch);
}

optim_status write_output(struct output_file *output, int64_t offset, const void *bytes,
                          size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t written =
            pwrite(output->file, (const char *)bytes + done, count - done, offset + (int64_t)done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return system_failure("write");
    }
    return OPTIM_OK;
}

/* EINVAL comes from a file system that has no such thing as a sync. */
static bool synced(int descriptor) {
#ifdef F_FULLFSYNC
    /* The fsync of macOS leaves the data in the drive's cache. */
    if (fcntl(descriptor, F_FULLFSYNC) == 0)
        return true;
    if (errno == EIO || errno == ENOSPC || errno == EDQUOT)
        return false;
#endif
    return fsync(descriptor) == 0 || errno == EINVAL;
}

optim_status commit_output(struct output_file *output) {
    if (!synced(output->file))
        return system_failure("sync");
    if (output->how == IN_PLACE) {
        output->how = COMMITTED;
        return OPTIM_OK;
    }
    if (output->how == WITHOUT_NAME)
        TRY(take_temporary_name(output, 0));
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
    if (output->file >= 0 && output->how == IN_PLACE)
        (void)!ftruncate(output->file, 0);
    if (output->file >= 0)
        (void)close(output->file);
    if (output->temporary[0])
        (void)unlinkat(output->folder, output->temporary, 0);
    if (output->folder >= 0)
        (void)close(output->folder);
}

#endif
