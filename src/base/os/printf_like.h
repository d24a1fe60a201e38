/* Having the compiler check a format. */
#ifndef BASE_OS_PRINTF_LIKE_H
#define BASE_OS_PRINTF_LIKE_H

/* To MinGW's GCC, "printf" is Microsoft's old one, without %zu. C99 and later get MinGW's own. */
#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_LIKE(text, first) __attribute__((format(gnu_printf, text, first)))
#else
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#endif

#endif
