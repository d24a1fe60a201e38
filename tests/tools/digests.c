/* Prints the digests of seeded runs, to compare between builds and machines. */
#include <inttypes.h>
#include <stdio.h>

#include "support/scenario.h"

Test(digests, print) {
    for (uint64_t seed = 0; seed < 8; seed++) {
        const struct scenario scenario = {.seed = seed,
                                          .values = seed % 2 ? EXTREME : ORDINARY,
                                          .route = FUSED,
                                          .fused = seed % 4 >= 2,
                                          .options = device_options()};
        printf("%016" PRIx64 "\n", run_scenario(scenario));
    }
}
