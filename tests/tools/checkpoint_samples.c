/* Writes a checkpoint in each format, as PREFIX<format>.safetensors. */
#include <stdio.h>

#include "support/checkpoints.h"

int main(int argc, char **argv) {
    const char *const key = "epoch", *const value = "1";
    EXPECT(argc == 2);
    for (int s = 0; s < STORAGES; s++) {
        char path[4096];
        struct run run = begin_run(NULL, &storages[s], 2 * (int64_t)ROW_WIDTH);
        snprintf(path, sizeof path, "%s%s.safetensors", argv[1], storages[s].name);
        advance(&run, 0, 1);
        OK(optim_save(run.optimizer, &SAVING(.path = path, .weights = true, .metadata_keys = &key,
                                             .metadata_values = &value, .metadata_count = 1)));
    }
    release_buffers();
    return 0;
}
