/* NVIDIA does not say when its flushing multiplication judges a result, so no bit may rest on it.
 */
#include <emulator_controls.h>
#include <float.h>

#include "gpu/fixture.h"
#include "support/random.h"

/* The rule's product: rounded to 24 bits, and only then flushed. */
static double rules_product(float a, float b) {
    const double rounded = (double)(float)(4.0 * a * b) / 4;
    return rounded < FLT_MIN ? 0 : rounded;
}

Test(flushing, products_at_the_smallest_normal_are_the_same_however_the_hardware_flushes) {
    enum { COUNT = 8, FACTORS = 60 };
    for (enum emulator_flush flush = 0; flush < EMULATOR_FLUSHES; flush++) {
        int kept_from_below = 0, flushed_though_near = 0;
        uint64_t seed = 0;
        emulator_set_flush(flush);
        for (int round = 0; round < FACTORS; round++) {
            set_scene("flush %d, round %d", (int)flush, round);
            optim_config config = base_config();
            optim_tensor tensor = TENSOR(COUNT);
            const float beta2 = (float)fabs(random_magnitude(&seed, -1, -1));
            double v[COUNT], result[COUNT];
            for (int i = 0; i < COUNT; i++)
                v[i] = (float)((double)FLT_MIN / beta2) + (i - COUNT / 2.0) * 0x1p-149;
            config.beta2 = beta2;
            fill(&tensor, G, 0);
            put(&tensor, V, v);

            const int64_t before = emulator_counts().wide_accesses;
            step_once(DENSE, config, &tensor, 1);
            get(&tensor, V, result);
            EXPECT(emulator_counts().wide_accesses - before == 7 * COUNT / 4); /* the fast way */
            for (int i = 0; i < COUNT; i++) {
                NEAR(result[i], rules_product(beta2, (float)v[i]), 0);
                kept_from_below += beta2 * v[i] < FLT_MIN && result[i] != 0;
                flushed_though_near += (float)(beta2 * v[i]) == FLT_MIN && result[i] == 0;
            }
            release_buffers();
        }
        EXPECT(kept_from_below > 0 && flushed_though_near > 0);
    }
}
