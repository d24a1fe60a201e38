/* A tensor that 32-bit indices cannot cover, in the smallest formats. */
#include <stdlib.h>

#include "support/numbers.h"
#include "support/routes.h"

Test(large, the_last_of_two_billion_compact_elements_moves) {
    const char *wanted = getenv("OPTIM_TEST_LARGE");
    if (!wanted || strcmp(wanted, "1") != 0)
        cr_skip_test("this needs 13 GB of memory: run make test-large");

    const int64_t count = (INT64_C(1) << 31) + 5;
    const int64_t probes[] = {0, INT64_C(1) << 30, INT32_MAX, INT64_C(1) << 31, count - 1};
    const optim_tensor tensor = {OPTIM_TENSOR_INIT,
                                 .data = calloc((size_t)count + 1, sizeof(uint16_t)),
                                 .grad = calloc((size_t)count + 1, sizeof(uint16_t)),
                                 .count = count,
                                 .dtype = OPTIM_BF16,
                                 .master_format = OPTIM_MASTER_STOCHASTIC,
                                 .moment1_format = OPTIM_FORMAT_8BIT,
                                 .moment2_format = OPTIM_FORMAT_8BIT};
    EXPECT(tensor.data && tensor.grad);
    for (int i = 0; i < LENGTH(probes); i++)
        encode(OPTIM_BF16, tensor.grad, probes[i], 1);
    encode(OPTIM_BF16, tensor.grad, count, 1); /* so that an overrun would move a weight */

    optim_optimizer *optimizer = make_optimizer(base_config());
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    for (int i = 0; i < LENGTH(probes); i++) {
        float moment1 = 0;
        OK(optim_read_state(optimizer, 0, OPTIM_MOMENT1, probes[i], 1, &moment1));
        NEAR(moment1, 0.1, 0.02);
        NEAR(decode(OPTIM_BF16, tensor.data, probes[i]), -0.1, 1e-3);
    }
    NEAR(decode(OPTIM_BF16, tensor.data, count - 2), 0, 0);
    NEAR(decode(OPTIM_BF16, tensor.data, count), 0, 0);
    OK(optim_destroy(optimizer));
    free(tensor.data);
    free(tensor.grad);
}
