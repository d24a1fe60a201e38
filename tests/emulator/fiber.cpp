/* swapcontext makes a system call each time, and ASan takes longjmp for an exit from the frames in
 * between. The compiler's own pair does neither, so ucontext serves only to enter a new stack. */
#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "machine.h"

namespace emulator {

/* Enough for a sanitizer to write its report. */
constexpr size_t STACK_BYTES = size_t{256} * 1024, GUARD_BYTES = size_t{64} * 1024;

/* Stacks that all ended at one offset in a page would compete for a few cache sets. */
static size_t next_stagger() {
    static size_t stacks;
    return stacks++ * 17 % 1024 * 64;
}

__attribute__((noinline)) static void start(fiber *fresh, void (*entry)()) {
    void *stack = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ucontext_t context;
    if (stack == MAP_FAILED || mprotect(stack, GUARD_BYTES, PROT_NONE) != 0 ||
        getcontext(&context) != 0)
        fault("cannot make a fiber");
    context.uc_stack.ss_sp = static_cast<char *>(stack) + GUARD_BYTES;
    context.uc_stack.ss_size = STACK_BYTES - next_stagger();
    context.uc_link = nullptr;
    makecontext(&context, entry, 0);
    fresh->started = true;
    setcontext(&context);
}

/* The builtin may not share a function with its setjmp. */
__attribute__((noinline)) static void resume(fiber *suspended) {
    __builtin_longjmp(suspended->resume_point, 1);
}

void switch_fiber(fiber *from, fiber *to, void (*entry)()) {
    from->started = true;
    if (__builtin_setjmp(from->resume_point) != 0)
        return;
    if (to->started)
        resume(to);
    else
        start(to, entry);
}

} // namespace emulator
