#include "dist/dense/copies.h"

#include <string.h>

static void launch(struct copies *copies) {
    const struct device *device = copies->device;
    if (copies->status == OPTIM_OK && copies->count > 0)
        copies->status = device->backend->sharding->copy(device, copies->waiting, copies->count);
    copies->count = 0;
}

void add_copy(struct copies *copies, struct copy copy) {
    if (copy.bytes == 0)
        return;
    if (!is_host(copies->device))
        copies->waiting[copies->count++] = copy;
    else if (copy.from)
        memcpy(copy.to, copy.from, copy.bytes);
    else
        memset(copy.to, 0, copy.bytes);
    if (copies->count == COPIES_AT_ONCE)
        launch(copies);
}

optim_status flush_copies(struct copies *copies) {
    launch(copies);
    const optim_status status = copies->status;
    copies->status = OPTIM_OK;
    return status;
}
