/* Checkpoints as files: other processes, kills, full disks and links. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "support/checkpoints.h"

enum { SPLIT8 = 5, COUNT = 1000 };

static char folder[] = "/tmp/liboptim-test-XXXXXX";

static struct run enter_folder(void) {
    EXPECT(mkdtemp(folder) && chdir(folder) == 0);
    struct run run = begin_run(NULL, &storages[SPLIT8], COUNT);
    OK(optim_set_loss_scaling(run.optimizer,
                              &(optim_loss_scaling){sizeof(optim_loss_scaling), 4, 2, 0.5, 2, 0}));
    return run;
}

/* Returns how many files were left. */
static int leave_folder(void) {
    int files = 0;
    DIR *listing = opendir(".");
    EXPECT(listing);
    for (const struct dirent *file; (file = readdir(listing));)
        files += file->d_name[0] != '.' && remove(file->d_name) == 0;
    EXPECT(closedir(listing) == 0 && chdir("/") == 0 && rmdir(folder) == 0);
    release_buffers();
    return files;
}

/* Returns the child's wait status. */
static int in_child(void (*body)(struct run *), struct run *run) {
    int status = -1;
    const pid_t child = fork();
    if (child == 0) {
        body(run);
        _exit(0);
    }
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static struct {
    struct stat synced[2], in_place[2];
    int calls, failing_call;
} syncs;

/* It takes the place of libc's. No test can cut the power, but this sees what would survive. */
int fsync(int fd) {
    const int call = syncs.calls++;
    if (call < 2 && fstat(fd, &syncs.synced[call]) == 0)
        (void)stat("state", &syncs.in_place[call]);
    errno = EIO;
    return syncs.calls == syncs.failing_call ? -1 : (int)syscall(SYS_fsync, fd);
}

static void resume(struct run *run) {
    OK(load_run(run, "state"));
    advance(run, 3, 6);
    OK(save_run(run, "state"));
}

static void start(struct run *run) {
    advance(run, 0, 3);
    OK(save_run(run, "state"));
}

Test(checkpoint_file, a_run_resumes_in_another_process) {
    struct run run = enter_folder();
    EXPECT(in_child(start, &run) == 0 && in_child(resume, &run) == 0);
    advance(&run, 0, 6);
    const uint64_t whole = fingerprint(run.optimizer);
    advance(&run, 6, 7);
    OK(load_run(&run, "state"));
    EXPECT(fingerprint(run.optimizer) == whole);
    EXPECT(leave_folder() == 1);
}

static void fill_the_disk(struct run *run) {
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    signal(SIGXFSZ, SIG_IGN);
    for (limit.rlim_cur = 0; limit.rlim_cur < 5 * (rlim_t)COUNT; limit.rlim_cur += 499) {
        EXPECT(setrlimit(RLIMIT_FSIZE, &limit) == 0);
        REFUSED(save_run(run, "state"), OPTIM_ERROR_IO, "\"state\": cannot write");
    }
}

static void kill_self(int cause) {
    (void)cause;
    kill(getpid(), SIGKILL);
}

static void die_in_the_middle(struct run *run) {
    signal(SIGXFSZ, kill_self);
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, 3000}) == 0);
    (void)save_run(run, "state");
}

static void break_a_save(void (*mishap)(struct run *), int wait_status, int files_left) {
    struct run run = enter_folder();
    start(&run);
    const uint64_t saved = fingerprint(run.optimizer);
    advance(&run, 3, 4);
    EXPECT(in_child(mishap, &run) == wait_status);
    OK(load_run(&run, "state"));
    EXPECT(fingerprint(run.optimizer) == saved);
    EXPECT(leave_folder() == files_left);
}

Test(checkpoint_file, a_full_disk_leaves_the_old_file_and_no_other) {
    break_a_save(fill_the_disk, 0, 1);
}

Test(checkpoint_file, a_kill_leaves_the_old_file_whole_and_no_other) {
    const int nameless = open("/tmp", O_WRONLY | O_TMPFILE, 0600);
    break_a_save(die_in_the_middle, SIGKILL, nameless >= 0 && close(nameless) == 0 ? 1 : 2);
}

static bool has_nameless_files = true;

/* It takes the place of libc's, to stand for a file system without O_TMPFILE. */
int openat(int fd, const char *file, int oflag, ...) {
    va_list arguments;
    va_start(arguments, oflag);
    const bool is_nameless = (oflag & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = is_nameless || oflag & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    errno = EOPNOTSUPP;
    return is_nameless && !has_nameless_files ? -1
                                              : (int)syscall(SYS_openat, fd, file, oflag, mode);
}

Test(checkpoint_file, where_every_file_needs_a_name_a_failure_still_leaves_none) {
    has_nameless_files = false;
    break_a_save(fill_the_disk, 0, 1);
}

Test(checkpoint_file, but_a_kill_does) {
    has_nameless_files = false;
    break_a_save(die_in_the_middle, SIGKILL, 2);
}

static float *changing_weights;

/* It takes the place of libc's, and stands for a thread that keeps changing a weight. */
ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset) {
    if (changing_weights)
        ++*changing_weights;
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

Test(checkpoint_file, a_buffer_that_changes_during_a_save_gives_a_file_that_loads) {
    struct run run = enter_folder();
    enum { SEVERAL_WRITES = 150000 };
    optim_tensor statistics = named("statistics", (struct spec){.count = SEVERAL_WRITES});
    statistics.frozen = true;
    OK(optim_add(run.optimizer, &statistics, NULL));
    changing_weights = (float *)statistics.data + SEVERAL_WRITES - 1;
    OK(save_run(&run, "state"));
    const float last = *changing_weights;
    OK(load_run(&run, "state"));
    EXPECT(*changing_weights > 1 && *changing_weights < last);
    EXPECT(leave_folder() == 1);
}

Test(checkpoint_file, an_open_file_without_a_name_is_written_if_it_is_empty) {
    struct run run = enter_folder();
    char path[32];
    struct stat facts;
    const int file = open("removed", O_RDWR | O_CREAT, 0600);
    EXPECT(file >= 0 && unlink("removed") == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    advance(&run, 0, 1);
    const uint64_t saved = fingerprint(run.optimizer);
    syncs.failing_call = syncs.calls + 1;
    REFUSED(save_run(&run, path), OPTIM_ERROR_IO, "cannot sync");
    EXPECT(fstat(file, &facts) == 0 && facts.st_size == 0);
    OK(save_run(&run, path));
    advance(&run, 1, 2);
    REFUSED(save_run(&run, path), OPTIM_ERROR_IO, "empty it first");
    OK(load_run(&run, path));
    EXPECT(fingerprint(run.optimizer) == saved);
    EXPECT(close(file) == 0 && leave_folder() == 0);
}

Test(checkpoint_file, all_of_it_is_synced_before_the_rename_and_its_folder_after) {
    struct run run = enter_folder();
    struct stat old, now;
    start(&run);
    EXPECT(stat("state", &old) == 0);
    syncs.calls = 0;
    OK(save_run(&run, "state"));
    EXPECT(stat("state", &now) == 0 && syncs.calls == 2);
    EXPECT(syncs.synced[0].st_ino == now.st_ino && syncs.synced[0].st_size == now.st_size);
    EXPECT(syncs.in_place[0].st_ino == old.st_ino);
    EXPECT(S_ISDIR(syncs.synced[1].st_mode) && syncs.in_place[1].st_ino == now.st_ino);
    syncs.failing_call = syncs.calls + 2;
    REFUSED(save_run(&run, "state"), OPTIM_ERROR_IO, "though the new file is in place");
    EXPECT(leave_folder() == 1);
}

static void fail_to_sync(struct run *run) {
    syncs.failing_call = syncs.calls + 1;
    REFUSED(save_run(run, "state"), OPTIM_ERROR_IO, "cannot sync");
}

Test(checkpoint_file, a_failed_sync_leaves_the_old_file_and_no_other) {
    break_a_save(fail_to_sync, 0, 1);
}

Test(checkpoint_file, links_and_modes_stay_as_they_were) {
    struct run run = enter_folder();
    struct stat facts;
    umask(027);
    EXPECT(mkdir("sub", 0700) == 0 && symlink("../target", "sub/link") == 0 &&
           symlink("sub/link", "latest") == 0);
    OK(save_run(&run, "latest"));
    EXPECT(stat("target", &facts) == 0 && (facts.st_mode & 0777) == 0640);
    EXPECT(chmod("target", 0604) == 0);
    OK(save_run(&run, "latest"));
    EXPECT(stat("target", &facts) == 0 && (facts.st_mode & 0777) == 0604);
    EXPECT(lstat("latest", &facts) == 0 && S_ISLNK(facts.st_mode));
    OK(load_run(&run, "latest"));
    EXPECT(unlink("sub/link") == 0 && leave_folder() == 3);
}

/* The kernel's form of: user::rw- user:1234:rw- group::--- mask::rw- other::--- */
static const struct {
    uint32_t version;
    struct {
        uint16_t tag, permissions;
        uint32_t id;
    } entries[5];
} acl = {2, {{1, 6, ~0U}, {2, 6, 1234}, {4, 0, ~0U}, {0x10, 6, ~0U}, {0x20, 0, ~0U}}};

#define ACCESS_ACL "system.posix_acl_access"

static bool has_attribute(const char *name, const void *value, size_t bytes) {
    char stored[100];
    return getxattr("state", name, stored, sizeof stored) == (ssize_t)bytes &&
           memcmp(stored, value, bytes) == 0;
}

Test(checkpoint_file, acls_and_attributes_stay_as_they_were) {
    struct run run = enter_folder();
    OK(save_run(&run, "state"));
    const bool has_acls = setxattr(".", "system.posix_acl_default", &acl, sizeof acl, 0) == 0 &&
                          setxattr("state", "user.run", "7", 1, 0) == 0;
    if (has_acls) {
        OK(save_run(&run, "state"));
        EXPECT(getxattr("state", ACCESS_ACL, NULL, 0) < 0 && errno == ENODATA);
        EXPECT(removexattr(".", "system.posix_acl_default") == 0);
        EXPECT(setxattr("state", ACCESS_ACL, &acl, sizeof acl, 0) == 0);
        OK(save_run(&run, "state"));
        EXPECT(has_attribute(ACCESS_ACL, &acl, sizeof acl) && has_attribute("user.run", "7", 1));
    }
    EXPECT(leave_folder() == 1);
    if (!has_acls)
        cr_skip_test("/tmp has no ACLs or no user attributes");
}

static void save_as_another_user(struct run *run) {
    EXPECT(setgroups(0, NULL) == 0 && setgid(1234) == 0 && setuid(1234) == 0);
    OK(save_run(run, "state"));
}

Test(checkpoint_file, a_group_that_cannot_be_kept_gets_no_more_than_others_had) {
    struct run run = enter_folder();
    struct stat facts;
    OK(save_run(&run, "state"));
    const bool is_root = chown("state", 1234, 4321) == 0;
    if (is_root) {
        EXPECT(chmod(".", 0777) == 0 && chmod("state", 0664) == 0);
        EXPECT(in_child(save_as_another_user, &run) == 0 && stat("state", &facts) == 0);
        EXPECT(facts.st_gid == 1234 && (facts.st_mode & 0777) == 0644);
    }
    EXPECT(leave_folder() == 1);
    if (!is_root)
        cr_skip_test("only root can make a file of another user's");
}

Test(checkpoint_file, a_path_that_cannot_be_one_is_refused) {
    struct run run = enter_folder();
    EXPECT(symlink("loop", "loop") == 0 && mkfifo("pipe", 0600) == 0);
    REFUSED(save_run(&run, "loop"), OPTIM_ERROR_IO, "too many symbolic links");
    REFUSED(save_run(&run, "pipe"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(load_run(&run, "pipe"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(save_run(&run, "./"), OPTIM_ERROR_IO, "a file's name");
    REFUSED(save_run(&run, "none/state"), OPTIM_ERROR_IO, "cannot open its folder");
    REFUSED(load_run(&run, "none"), OPTIM_ERROR_IO, "\"none\": cannot open the file");
    EXPECT(leave_folder() == 2);
}

Test(checkpoint_file, a_header_beyond_the_formats_limit_is_not_written) {
    enum { LIMIT = 100000000 };
    struct run run = enter_folder();
    const char *const key = "long", *const value = memset(make_scratch(LIMIT + 1), 'x', LIMIT);
    REFUSED(optim_save(run.optimizer, &SAVING(.path = "state", .metadata_keys = &key,
                                              .metadata_values = &value, .metadata_count = 1)),
            OPTIM_ERROR_INVALID, "limit of 100000000");
    EXPECT(leave_folder() == 0);
}

/* Small entries are written and read with their neighbours, and these end anywhere among them. */
Test(checkpoint_file, many_small_tensors_of_any_size_and_name_come_back) {
    enum { TENSORS = 500 };
    optim_optimizer *optimizers[2];
    enter_folder();
    for (int which = 0; which < 2; which++) {
        optimizers[which] = test_optimizer(base_config());
        for (int i = 0; i < TENSORS; i++) {
            char name[32];
            (void)snprintf(name, sizeof name, "%d.%d", i * 7 % 11, i * 263 % TENSORS);
            const optim_tensor tensor =
                named(name, (struct spec){.count = i * 37 % (i % 9 ? 200 : 1500),
                                          .dtype = (optim_dtype)(OPTIM_F32 + i % 4)});
            fill(&tensor, G, i + which + 1);
            OK(optim_add(optimizers[which], &tensor, NULL));
        }
        for (int step = 0; step <= which; step++)
            OK(optim_step(optimizers[which]));
    }
    OK(optim_save(optimizers[0],
                  &(optim_save_options){OPTIM_SAVE_OPTIONS_INIT, .path = "a", .weights = true}));
    OK(optim_load(optimizers[1],
                  &(optim_load_options){OPTIM_LOAD_OPTIONS_INIT, .path = "a", .weights = true}));
    EXPECT(fingerprint(optimizers[1]) == fingerprint(optimizers[0]));
    EXPECT(leave_folder() == 1);
}
