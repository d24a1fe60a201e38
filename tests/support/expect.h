/* Assertions. Tests use only Test, cr_assert and cr_skip_test of Criterion, so that tests/runner
 * can run them where Criterion is not to be had. */
#ifndef SUPPORT_EXPECT_H
#define SUPPORT_EXPECT_H

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "optim.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Unlike ==, this tells -0 from 0, and takes a NaN for itself. */
static inline bool same_bytes(const void *a, const void *b, size_t count) {
    return memcmp(a, b, count) == 0;
}

/* What a test is in the middle of, such as the route or the seed. Failures print it. */
__attribute__((format(printf, 1, 2))) void set_scene(const char *format, ...);

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
                                                             const char *format, ...);
void expect_status_at(const char *file, int line, optim_status status, optim_status wanted,
                      const char *words);
void expect_near_at(const char *file, int line, const char *what, double value, double wanted,
                    double tolerance);

/* Cheap when it passes, so it can go in an inner loop. */
#define EXPECT(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "%s", #condition))

#define OK(call) expect_status_at(__FILE__, __LINE__, (call), OPTIM_OK, "")

/* The call fails with `status`, and its message holds `words`. */
#define REFUSED(call, status, words) expect_status_at(__FILE__, __LINE__, (call), (status), (words))

/* Within an absolute tolerance. A NaN never passes. <windows.h> has a macro of this name. */
#undef NEAR
#define NEAR(value, wanted, tolerance)                                                             \
    expect_near_at(__FILE__, __LINE__, #value, (double)(value), (wanted), (tolerance))

#endif
