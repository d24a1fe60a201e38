/* Runs each test in a process of its own. Arguments are patterns of the "suite/name"s to run, or
 * after a "!", to leave out. With --jobs N before them, N tests run at once. With --no-fork, for a
 * debugger or a GPU's sanitizer, the tests share this process, and the first that fails or is
 * skipped ends it. */
#include <criterion/criterion.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef _WIN32
#include "windows_processes.h"
#else
#include <fnmatch.h>
#include <sys/wait.h>

typedef pid_t process_id;

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, 0) == 0;
}
#endif

enum { MOST_TESTS = 1024, SECONDS_PER_TEST = 600 };

static struct {
    const char *name;
    void (*body)(void);
    process_id process;
} tests[MOST_TESTS];
static int test_count;

void register_test(const char *name, void (*body)(void)) {
    if (test_count == MOST_TESTS)
        abort();
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void end_test(int outcome, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    fflush(stderr);
    _exit(outcome);
}

static int running, passed, failed, skipped;

static void record(int test, int outcome) {
    if (outcome != 0)
        printf("%s %s\n", outcome == TEST_SKIPPED ? "SKIP" : "FAIL", tests[test].name);
    passed += outcome == 0;
    skipped += outcome == TEST_SKIPPED;
    failed += outcome != 0 && outcome != TEST_SKIPPED;
}

#ifdef _WIN32

static void start(int test) {
    fflush(NULL);
    tests[test].process = start_chosen(test);
    if (tests[test].process)
        running++;
    else
        record(test, TEST_FAILED);
}

static void await_any(void) {
    HANDLE processes[MOST_TESTS] = {0};
    int numbers[MOST_TESTS];
    DWORD count = 0, status = 0;
    for (int test = 0; test < test_count; test++) {
        numbers[count] = test;
        processes[count] = tests[test].process;
        count += tests[test].process != NULL;
    }
    DWORD ended = WaitForMultipleObjects(count, processes, FALSE, 1000 * SECONDS_PER_TEST);
    if (ended == WAIT_TIMEOUT) {
        fprintf(stderr, "out of time\n");
        TerminateProcess(processes[0], TEST_FAILED);
        ended = WaitForSingleObject(processes[0], INFINITE);
    }
    if (ended >= count || !GetExitCodeProcess(processes[ended], &status))
        abort();
    CloseHandle(processes[ended]);
    record(numbers[ended], (int)status);
    tests[numbers[ended]].process = NULL;
    running--;
}

#else

/* _Fork runs no fork handlers, so the library behaves as it does in a new program. */
static pid_t fresh_process(void) {
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
    return _Fork();
#else
    return fork();
#endif
}

static void start(int test) {
    fflush(NULL);
    tests[test].process = fresh_process();
    if (tests[test].process == 0) {
        alarm(SECONDS_PER_TEST);
        tests[test].body();
        exit(0);
    }
    if (tests[test].process < 0)
        record(test, TEST_FAILED);
    else
        running++;
}

static void await_any(void) {
    int status = 0, test = 0;
    const pid_t child = wait(&status);
    if (child < 0)
        abort();
    while (test < test_count && tests[test].process != child)
        test++;
    if (test == test_count)
        return; /* one that this process inherited */
    if (!WIFEXITED(status))
        fprintf(stderr, "%s\n",
                WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
    record(test, WIFEXITED(status) ? WEXITSTATUS(status) : TEST_FAILED);
    tests[test].process = 0;
    running--;
}

#endif

static bool is_wanted(const char *name, char **patterns, int count) {
    bool any_listed = false, listed = false;
    for (int i = 0; i < count; i++) {
        const bool leaves_out = patterns[i][0] == '!';
        const bool is_match = matches(patterns[i] + leaves_out, name);
        if (leaves_out && is_match)
            return false;
        any_listed |= !leaves_out;
        listed |= is_match;
    }
    return listed || !any_listed;
}

int main(int argc, char **argv) {
#ifdef _WIN32
    if (chosen_test() >= 0) {
        SetUnhandledExceptionFilter(report_crash);
        tests[chosen_test()].body();
        return 0;
    }
#endif
    const bool no_fork = argc > 1 && strcmp(argv[1], "--no-fork") == 0;
    const bool has_jobs = argc > 2 && strcmp(argv[1], "--jobs") == 0;
    const long jobs = has_jobs ? strtol(argv[2], NULL, 10) : 1;
    const int first_pattern = has_jobs ? 3 : 1 + no_fork;
    if (jobs < 1)
        end_test(TEST_FAILED, "--jobs is '%s', but must be at least 1", argv[2]);
    for (int test = 0; test < test_count; test++) {
        if (!is_wanted(tests[test].name, argv + first_pattern, argc - first_pattern))
            continue;
        if (no_fork) {
            tests[test].body();
            record(test, 0);
        } else {
            start(test);
        }
        while (running == jobs)
            await_any();
    }
    while (running > 0)
        await_any();
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed > 0 || passed == 0;
}
