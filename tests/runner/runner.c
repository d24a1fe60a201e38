/* Runs each test in a process of its own. Arguments are patterns of the "suite/name"s to run, or
 * after a "!", to leave out. With --no-fork before them, for a debugger or a GPU's sanitizer, the
 * tests share this process, and the first that fails or is skipped ends it. */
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

static int outcome_of(int test, bool no_fork) {
    if (no_fork) {
        tests[test].body();
        return 0;
    }
    fflush(NULL);
    const pid_t child = fresh_process();
    if (child == 0) {
        alarm(SECONDS_PER_TEST);
        tests[test].body();
        exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child)
        return TEST_FAILED;
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    fprintf(stderr, "%s\n",
            WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
    return TEST_FAILED;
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
    int passed = 0, failed = 0, skipped = 0;
    for (int test = 0; test < test_count; test++) {
        if (!is_wanted(tests[test].name, argv + 1 + no_fork, argc - 1 - no_fork))
            continue;
        const int outcome = outcome_of(test, no_fork);
        if (outcome != 0)
            printf("%s %s\n", outcome == TEST_SKIPPED ? "SKIP" : "FAIL", tests[test].name);
        passed += outcome == 0;
        skipped += outcome == TEST_SKIPPED;
        failed += outcome != 0 && outcome != TEST_SKIPPED;
    }
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed > 0 || passed == 0;
}
