/* What programs and other languages may have compiled in. */
#include "support/expect.h"

Test(constants, each_status_keeps_its_number_and_its_name) {
    static const char *const errors[] = {
        "INVALID",   "OVERLAP",   "NOT_FOUND", "OUT_OF_MEMORY", "UNSUPPORTED",
        "NOT_BUILT", "NO_DRIVER", "NO_DEVICE", "DEVICE",        "IN_GRAPH",
        "IO",        "BAD_FILE",  "MISMATCH",  "PARTLY_LOADED", "TRANSPORT"};
    const size_t prefix = strlen("OPTIM_ERROR_");
    EXPECT(strcmp(optim_status_name((optim_status)0), "OPTIM_OK") == 0);
    for (int i = 0; i < LENGTH(errors); i++) {
        const char *name = optim_status_name((optim_status)(i + 1));
        set_scene("%s", errors[i]);
        EXPECT(strncmp(name, "OPTIM_ERROR_", prefix) == 0 && strcmp(name + prefix, errors[i]) == 0);
    }
    EXPECT(strcmp(optim_status_name((optim_status)1000), "unknown status") == 0);
}
