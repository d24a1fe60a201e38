/* Stacks that take turns on one thread, with no system call for a switch. */
#ifndef EMULATOR_FIBER_H
#define EMULATOR_FIBER_H

namespace emulator {

/* Zeroed, it has not started. */
struct fiber {
    void *resume_point[5];
    bool started;
};

/* Suspends the running code as `from`. If `to` has not started, it starts in `entry`, which must
 * never return. */
void switch_fiber(fiber *from, fiber *to, void (*entry)());

} // namespace emulator

#endif
