/* Checkpoints as files on Windows: names, open files, ACLs and large offsets. */
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <windows.h>

#include <sddl.h>

#include "base/os/input_file.h"
#include "base/os/output_file.h"
#include "support/checkpoints.h"

enum { SPLIT8 = 5, COUNT = 1000 };

static wchar_t folder[MAX_PATH];

static struct run enter_folder(void) {
    wchar_t parent[MAX_PATH];
    EXPECT(GetTempPathW(MAX_PATH, parent) && GetTempFileNameW(parent, L"opt", 0, folder));
    EXPECT(DeleteFileW(folder) && CreateDirectoryW(folder, NULL) && SetCurrentDirectoryW(folder));
    struct run run = begin_run(NULL, &storages[SPLIT8], COUNT);
    advance(&run, 0, 3);
    return run;
}

/* Returns how many files were left. */
static int leave_folder(void) {
    int files = 0;
    WIN32_FIND_DATAW file;
    HANDLE listing = FindFirstFileW(L"*", &file);
    do
        files += DeleteFileW(file.cFileName) != 0;
    while (FindNextFileW(listing, &file));
    EXPECT(FindClose(listing) && SetCurrentDirectoryW(L"..") && RemoveDirectoryW(folder));
    release_buffers();
    return files;
}

static void expect_round_trip(struct run *run, const char *path) {
    OK(save_run(run, path));
    advance(run, 3, 4);
    OK(save_run(run, path));
    const uint64_t saved = fingerprint(run->optimizer);
    advance(run, 4, 5);
    OK(load_run(run, path));
    EXPECT(fingerprint(run->optimizer) == saved);
}

Test(windows_file, it_has_the_bytes_that_a_callback_gets) {
    struct run run = enter_folder();
    struct tape tape = {0};
    OK(save_run(&run, "state"));
    OK(save_tape(run.optimizer, &tape, SAVING(.weights = true)));
    EXPECT(memchr(tape.bytes, '\n', tape.length)); /* which text mode would change */
    char *stored = make_scratch(tape.length + 1);
    FILE *file = fopen("state", "rb");
    EXPECT(file && fread(stored, 1, tape.length + 1, file) == tape.length && fclose(file) == 0);
    EXPECT(same_bytes(stored, tape.bytes, tape.length));
    EXPECT(leave_folder() == 1);
}

Test(windows_file, a_path_is_utf8) {
    struct run run = enter_folder();
    expect_round_trip(&run, u8"./\u00e9\u72b6\U0001f600");
    EXPECT(DeleteFileW(L"\u00e9\u72b6\U0001f600"));
    REFUSED(save_run(&run, "caf\xe9"), OPTIM_ERROR_IO, "not valid UTF-8");
    REFUSED(load_run(&run, "caf\xe9"), OPTIM_ERROR_IO, "not valid UTF-8");
    EXPECT(leave_folder() == 0);
}

Test(windows_file, a_path_may_pass_260_characters) {
    enum { NAME = 250 };
    struct run run = enter_folder();
    char name[NAME + 1] = "";
    expect_round_trip(&run, memset(name, 'x', NAME));
    wchar_t whole[2 * MAX_PATH];
    _snwprintf(whole, 2 * MAX_PATH, L"\\\\?\\%ls\\%hs", folder, name);
    EXPECT(wcslen(whole) > MAX_PATH && DeleteFileW(whole));
    EXPECT(leave_folder() == 0);
}

Test(windows_file, a_path_that_cannot_be_one_is_refused) {
    struct run run = enter_folder();
    const char *endless = memset(make_scratch(MOST_PATH_UNITS + 1), 'x', MOST_PATH_UNITS);
    EXPECT(CreateDirectoryW(L"sub", NULL));
    REFUSED(save_run(&run, "sub"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(load_run(&run, "sub"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(save_run(&run, "NUL"), OPTIM_ERROR_IO, "not a regular file");
    REFUSED(save_run(&run, "./"), OPTIM_ERROR_IO, "a file's name");
    REFUSED(save_run(&run, "none/state"), OPTIM_ERROR_IO, "cannot open its folder");
    REFUSED(load_run(&run, "none"), OPTIM_ERROR_IO, "(error 2)");
    REFUSED(save_run(&run, endless), OPTIM_ERROR_IO, "too long");
    REFUSED(save_run(&run, endless + 5), OPTIM_ERROR_IO, "too long");
    EXPECT(RemoveDirectoryW(L"sub") && leave_folder() == 0);
}

Test(windows_file, a_file_that_is_read_only_or_open_stays_whole_and_alone) {
    struct run run = enter_folder();
    OK(save_run(&run, "state"));
    const uint64_t saved = fingerprint(run.optimizer);
    advance(&run, 3, 4);
    EXPECT(SetFileAttributesW(L"state", FILE_ATTRIBUTE_READONLY));
    REFUSED(save_run(&run, "state"), OPTIM_ERROR_IO, "read-only");
    EXPECT(SetFileAttributesW(L"state", FILE_ATTRIBUTE_NORMAL));
    FILE *reader = fopen("state", "rb");
    EXPECT(reader);
    REFUSED(save_run(&run, "state"), OPTIM_ERROR_IO, "a program may have open");
    OK(load_run(&run, "state"));
    EXPECT(fingerprint(run.optimizer) == saved);
    EXPECT(fclose(reader) == 0 && leave_folder() == 1);
}

static const char *acl_of_state(void) {
    char *text = NULL;
    DWORD bytes = 4096;
    void *descriptor = make_scratch(bytes);
    EXPECT(GetFileSecurityW(L"state", DACL_SECURITY_INFORMATION, descriptor, bytes, &bytes));
    EXPECT(ConvertSecurityDescriptorToStringSecurityDescriptorA(
        descriptor, SDDL_REVISION_1, DACL_SECURITY_INFORMATION, &text, NULL));
    return text;
}

Test(windows_file, its_acl_stays_as_it_was) {
    struct run run = enter_folder();
    void *signed_in_only = NULL;
    OK(save_run(&run, "state"));
    const char *inherited = acl_of_state();
    EXPECT(ConvertStringSecurityDescriptorToSecurityDescriptorA("D:P(A;;FA;;;AU)", SDDL_REVISION_1,
                                                                &signed_in_only, NULL));
    EXPECT(SetFileSecurityW(L"state", DACL_SECURITY_INFORMATION, signed_in_only));
    const char *chosen = acl_of_state();
    EXPECT(strcmp(chosen, inherited) != 0);
    OK(save_run(&run, "state"));
    set_scene("%s became %s", chosen, acl_of_state());
    EXPECT(strcmp(acl_of_state(), chosen) == 0);
    EXPECT(leave_folder() == 1);
}

/* The rest use the library's inner calls, to stop within a save and to leave a hole in a file. */
static struct attribute_scratch scratch;
static struct output_file output;

/* Windows closes the handles of a process that is killed, and nothing else is run. */
Test(windows_file, a_kill_leaves_the_old_file_whole_and_no_other) {
    struct run run = enter_folder();
    OK(save_run(&run, "state"));
    OK(open_output(&output, "state", &scratch));
    OK(write_output(&output, 0, "half", 4));
    OK(load_run(&run, "state"));
    OK(save_run(&run, "beside"));
    EXPECT(CloseHandle(output.file));
    OK(load_run(&run, "state"));
    EXPECT(leave_folder() == 2);
}

Test(windows_file, offsets_may_pass_4_gib) {
    const int64_t far_offset = (INT64_C(7) << 30) + 1;
    enter_folder();
    struct input_file input = {0};
    int64_t length = 0;
    char found[4];
    OK(open_output(&output, "state", &scratch));
    OK(write_output(&output, far_offset, "last", 4));
    OK(commit_output(&output));
    close_output(&output);
    OK(open_input(&input, "state", &length));
    OK(read_input(&input, far_offset, found, 4));
    EXPECT(length == far_offset + 4 && same_bytes(found, "last", 4));
    EXPECT(read_input(&input, far_offset + 1, found, 4) == OPTIM_ERROR_IO);
    close_input(&input);
    EXPECT(leave_folder() == 1);
}
