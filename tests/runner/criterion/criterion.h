/* The little of Criterion that the tests use, for targets that lack it: another architecture under
 * qemu, or an offline GPU machine. */
#ifndef RUNNER_CRITERION_H
#define RUNNER_CRITERION_H

void register_test(const char *name, void (*body)(void));
__attribute__((noreturn, format(printf, 2, 3))) void end_test(int outcome, const char *format, ...);

enum { TEST_FAILED = 1, TEST_SKIPPED = 77 };

#define Test(suite, name)                                                                          \
    static void suite##_##name(void);                                                              \
    __attribute__((constructor)) static void register_##suite##_##name(void) {                     \
        register_test(#suite "/" #name, suite##_##name);                                           \
    }                                                                                              \
    static void suite##_##name(void)

#define cr_assert(condition, ...) ((condition) ? (void)0 : end_test(TEST_FAILED, __VA_ARGS__))
#define cr_skip_test(...) end_test(TEST_SKIPPED, __VA_ARGS__)

#endif
