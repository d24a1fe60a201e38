/* Checkpoints as files: other processes, kills, full disks and links. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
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
static int leave_folder(struct run *run) {
    int files = 0;
    DIR *listing = opendir(".");
    EXPECT(listing);
    for (const struct dirent *file; (file = readdir(listing));)
        files += file->d_name[0] != '.' && remove(file->d_name) == 0;
    EXPECT(closedir(listing) == 0 && chdir("/") == 0 && rmdir(folder) == 0);
    OK(optim_destroy(run->optimizer));
    release_buffers();
    return files;
}

static optim_status save(const struct run *run, const char *path) {
    return optim_save(run->optimizer, &SAVING(.path = path, .weights = true));
}

static optim_status load(const struct run *run, const char *path) {
    return optim_load(run->optimizer, &LOADING(.path = path, .weights = true));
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

static void resume(struct run *run) {
    OK(load(run, "state"));
    advance(run, 3, 6);
    OK(save(run, "state"));
}

static void start(struct run *run) {
    advance(run, 0, 3);
    OK(save(run, "state"));
}

Test(checkpoint_file, a_run_resumes_in_another_process) {
    struct run run = enter_folder();
    EXPECT(in_child(start, &run) == 0 && in_child(resume, &run) == 0);
    advance(&run, 0, 6);
    const uint64_t whole = fingerprint(run.optimizer);
    advance(&run, 6, 7);
    OK(load(&run, "state"));
    EXPECT(fingerprint(run.optimizer) == whole);
    EXPECT(leave_folder(&run) == 1);
}

static void fill_the_disk(struct run *run) {
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    signal(SIGXFSZ, SIG_IGN);
    for (limit.rlim_cur = 0; limit.rlim_cur < 5 * (rlim_t)COUNT; limit.rlim_cur += 499) {
        EXPECT(setrlimit(RLIMIT_FSIZE, &limit) == 0);
        REFUSED(save(run, "state"), OPTIM_ERROR_IO, "\"state\": cannot write");
    }
}

static void kill_self(int cause) {
    (void)cause;
    kill(getpid(), SIGKILL);
}

static void die_in_the_middle(struct run *run) {
    signal(SIGXFSZ, kill_self);
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, 3000}) == 0);
    (void)save(run, "state");
}

static void break_a_save(void (*mishap)(struct run *), int wait_status, int files_left) {
    struct run run = enter_folder();
    start(&run);
    const uint64_t saved = fingerprint(run.optimizer);
    advance(&run, 3, 4);
    EXPECT(in_child(mishap, &run) == wait_status);
    OK(load(&run, "state"));
    EXPECT(fingerprint(run.optimizer) == saved);
    EXPECT(leave_folder(&run) == files_left);
}

Test(checkpoint_file, a_full_disk_leaves_the_old_file_and_no_other) {
    break_a_save(fill_the_disk, 0, 1);
}

Test(checkpoint_file, a_kill_leaves_the_old_file_whole) {
    break_a_save(die_in_the_middle, SIGKILL, 2);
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

Test(checkpoint_file, all_of_it_is_synced_before_the_rename_and_its_folder_after) {
    struct run run = enter_folder();
    struct stat old, now;
    start(&run);
    EXPECT(stat("state", &old) == 0);
    syncs.calls = 0;
    OK(save(&run, "state"));
    EXPECT(stat("state", &now) == 0 && syncs.calls == 2);
    EXPECT(syncs.synced[0].st_ino == now.st_ino && syncs.synced[0].st_size == now.st_size);
    EXPECT(syncs.in_place[0].st_ino == old.st_ino);
    EXPECT(S_ISDIR(syncs.synced[1].st_mode) && syncs.in_place[1].st_ino == now.st_ino);
    syncs.failing_call = syncs.calls + 2;
    REFUSED(save(&run, "state"), OPTIM_ERROR_IO, "though the new file is in place");
    EXPECT(leave_folder(&run) == 1);
}

static void fail_to_sync(struct run *run) {
    syncs.failing_call = syncs.calls + 1;
    REFUSED(save(run, "state"), OPTIM_ERROR_IO, "cannot sync");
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
    OK(save(&run, "latest"));
    EXPECT(stat("target", &facts) == 0 && (facts.st_mode & 0777) == 0640);
    EXPECT(chmod("target", 0604) == 0);
    OK(save(&run, "latest"));
    EXPECT(stat("target", &facts) == 0 && (facts.st_mode & 0777) == 0604);
    EXPECT(lstat("latest", &facts) == 0 && S_ISLNK(facts.st_mode));
    OK(load(&run, "latest"));
    EXPECT(unlink("sub/link") == 0 && leave_folder(&run) == 3);
}

Test(checkpoint_file, a_path_that_cannot_be_one_is_refused) {
    struct run run = enter_folder();
    EXPECT(symlink("loop", "loop") == 0 && mkfifo("pipe", 0600) == 0);
    REFUSED(save(&run, "loop"), OPTIM_ERROR_IO, "too many symbolic links");
    REFUSED(save(&run, "pipe"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(load(&run, "pipe"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(save(&run, "./"), OPTIM_ERROR_IO, "a file's name");
    REFUSED(save(&run, "none/state"), OPTIM_ERROR_IO, "cannot open its folder");
    REFUSED(load(&run, "none"), OPTIM_ERROR_IO, "\"none\": cannot open the file");
    EXPECT(leave_folder(&run) == 2);
}

Test(checkpoint_file, a_header_beyond_the_formats_limit_is_not_written) {
    enum { LIMIT = 100000000 };
    struct run run = enter_folder();
    const char *const key = "long", *const value = memset(make_scratch(LIMIT + 1), 'x', LIMIT);
    REFUSED(optim_save(run.optimizer, &SAVING(.path = "state", .metadata_keys = &key,
                                              .metadata_values = &value, .metadata_count = 1)),
            OPTIM_ERROR_INVALID, "limit of 100000000");
    EXPECT(leave_folder(&run) == 0);
}
