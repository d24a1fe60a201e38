/* Failing with a status and a message. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "base/os/printf_like.h"
#include "optim.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MESSAGE_BYTES = 768 };

/* Sets the text of optim_last_error(). */
__attribute__((cold)) PRINTF_LIKE(1, 2) void set_error(const char *format, ...);

const char *error_text(void);

/* Puts "<subject>: " before that text. */
__attribute__((cold)) PRINTF_LIKE(1, 2) void add_error_context(const char *format, ...);

/* A name in quotes. A long one is cut between characters, so that a message stays valid UTF-8. */
enum { QUOTED_BYTES = 160 };
struct quoted {
    char text[QUOTED_BYTES + sizeof "\"...\""];
};
struct quoted quote(const char *text);

/* A macro, so that the compiler and the analyzer see which status comes back. */
#define FAIL(status, ...) (set_error(__VA_ARGS__), (optim_status)(status))

static inline optim_status out_of_memory(size_t bytes) {
    return FAIL(OPTIM_ERROR_OUT_OF_MEMORY, "could not allocate %zu bytes", bytes);
}

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const optim_status tried = (call);                                                         \
        if (tried != OPTIM_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return FAIL(OPTIM_ERROR_INVALID, "%s is NULL", #pointer);                              \
    } while (0)

#ifdef __cplusplus
}
#endif

#endif
