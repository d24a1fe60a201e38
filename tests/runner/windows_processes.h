/* The part of runner.c that is for Windows. It cannot fork, so the program starts itself anew, and
 * finds the number of its one test in the environment. */
#ifndef RUNNER_WINDOWS_PROCESSES_H
#define RUNNER_WINDOWS_PROCESSES_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

#define CHOSEN_TEST "RUNNER_CHOSEN_TEST"

typedef HANDLE process_id;

/* Only "*" is special. The system's matcher is in a DLL that would slow each start. */
static inline bool matches(const char *pattern, const char *name) {
    if (*pattern == '*')
        return matches(pattern + 1, name) || (*name && matches(pattern, name + 1));
    return *pattern == *name && (!*name || matches(pattern + 1, name + 1));
}

/* -1 in the first process. */
static inline int chosen_test(void) {
    const char *number = getenv(CHOSEN_TEST);
    return number ? atoi(number) : -1;
}

/* NULL if it fails. */
static inline HANDLE start_chosen(int test) {
    char number[16];
    wchar_t program[MAX_PATH];
    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    snprintf(number, sizeof number, "%d", test);
    if (!SetEnvironmentVariableA(CHOSEN_TEST, number) ||
        !GetModuleFileNameW(NULL, program, MAX_PATH) ||
        !CreateProcessW(program, NULL, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child))
        return NULL;
    CloseHandle(child.hThread);
    return child.hProcess;
}

/* Or else a crash would wait for someone to close a dialog. */
static inline LONG WINAPI report_crash(EXCEPTION_POINTERS *crash) {
    end_test(TEST_FAILED, "exception 0x%lx at %p", crash->ExceptionRecord->ExceptionCode,
             crash->ExceptionRecord->ExceptionAddress);
}

#endif
