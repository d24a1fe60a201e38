/* The Python package's copy of the program takes no steps, and so needs none of the loops. */
#include "../sizes.h"
#include "program.h"

#define ABSENT "--measure needs the optim-footprint that is installed with the C library"

int usual_device(void) {
    fail(ABSENT);
}

struct measured measure(const struct model *model, struct format format, struct setting setting,
                        bool amsgrad, int device) {
    (void)model, (void)format, (void)setting, (void)amsgrad, (void)device;
    fail(ABSENT);
}
