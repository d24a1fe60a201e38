/* Runs each test in a process of its own. Arguments are patterns of the "suite/name"s to run, or
 * after a "!", to leave out. With --jobs N before them, N tests run at once. With --no-fork, for a
 * debugger or a GPU's sanitizer, the tests share this process, and the first that fails or is
 * skipped ends it. */
#include <criterion/criterion.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_TESTS = 1024, SECONDS_PER_TEST = 600 };

static struct {
    const char *name;
    void (*body)(void);
    pid_t process;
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
    _exit(outcome);
}

/* _Fork runs no fork handlers, so the library behaves as it does in a new program. */
static pid_t fresh_process(void) {
#if __GLIBC_PREREQ(2, 34)
    return _Fork();
#else
    return fork();
#endif
}

static int running, passed, failed, skipped;

static void record(int test, int outcome) {
    if (outcome != 0)
        printf("%s %s\n", outcome == TEST_SKIPPED ? "SKIP" : "FAIL", tests[test].name);
    passed += outcome == 0;
    skipped += outcome == TEST_SKIPPED;
    failed += outcome != 0 && outcome != TEST_SKIPPED;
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

static bool is_wanted(const char *name, char **patterns, int count) {
    bool any_listed = false, listed = false;
    for (int i = 0; i < count; i++) {
        const bool leaves_out = patterns[i][0] == '!';
        const bool matches = fnmatch(patterns[i] + leaves_out, name, 0) == 0;
        if (leaves_out && matches)
            return false;
        any_listed |= !leaves_out;
        listed |= matches;
    }
    return listed || !any_listed;
}

int main(int argc, char **argv) {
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
