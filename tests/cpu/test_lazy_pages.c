/* A lazy table's state costs only the pages in use. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/checkpoints.h"

static long resident_bytes(void) {
    char line[128];
    char *rest = NULL;
    FILE *statm = fopen("/proc/self/statm", "r");
    EXPECT(statm && fgets(line, sizeof line, statm));
    fclose(statm);
    (void)strtol(line, &rest, 10);
    return strtol(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

TEST(lazy_pages, rows_never_listed_stay_untouched_even_when_amsgrad_starts) {
    enum { ROWS = 1 << 19, WIDTH = 64, LISTED = 16 };
    const size_t bytes = (size_t)ROWS * WIDTH * sizeof(uint16_t);
    optim_config config = base_config();
    optim_optimizer *optimizer = make_optimizer(config);
    optim_tensor table = {OPTIM_TENSOR_INIT, .count = (int64_t)ROWS * WIDTH, .dtype = OPTIM_F16,
                          .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = WIDTH};
    int64_t indices[LISTED];
    double values[LISTED * WIDTH];
    float maximum = 0;
    table.data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(table.data != MAP_FAILED);
    memset(table.data, 0, bytes);
    for (int i = 0; i < LENGTH(values); i++) {
        indices[i / WIDTH] = (int64_t)(i / WIDTH) * (ROWS / LISTED);
        values[i] = 1;
    }
    give_rows(&table, OPTIM_INDEX_I64, indices, LISTED, values);

    const long before = resident_bytes();
    OK(optim_add(optimizer, &table, NULL));
    OK(optim_step(optimizer));
    config.amsgrad = true;
    OK(optim_set_config(optimizer, 0, &config));
    OK(optim_read_state(optimizer, 0, OPTIM_MOMENT2_MAX, indices[LISTED - 1] * WIDTH, 1, &maximum));
    OK(optim_step(optimizer));
    /* Each of the four buffers is twice `bytes`. */
    EXPECT(resident_bytes() - before < (long)bytes / 4);
    NEAR(maximum, 0.001, 1e-9);
    OK(optim_destroy(optimizer));
    munmap(table.data, bytes);
}

TEST(lazy_pages, rows_never_listed_stay_untouched_by_save_and_load) {
    enum { COUNT = 1 << 21 };
    const struct storage split = {.spec = {.dtype = OPTIM_BF16,
                                           .master_format = OPTIM_MASTER_SPLIT16,
                                           .sparsity = OPTIM_SPARSE_LAZY,
                                           .row_width = ROW_WIDTH}};
    struct storage other = split;
    other.spec.master_format = OPTIM_MASTER_F32;
    other.spec.moment1_format = OPTIM_FORMAT_BF16;
    other.amsgrad = true;
    struct run saved = begin_run(NULL, &split, COUNT), loaded = begin_run(NULL, &other, COUNT);
    struct tape tape = {.capacity = 11 * (size_t)COUNT};
    float maximum = 0;
    tape.bytes = memset(make_scratch(tape.capacity), 1, tape.capacity);
    advance(&saved, 0, 1);

    const long before = resident_bytes();
    OK(SAVE(saved.optimizer, &tape, .weights = false));
    OK(LOAD(saved.optimizer, &tape, .weights = false));
    OK(LOAD(loaded.optimizer, &tape, .maximum_from_moment2 = true));
    /* The smallest buffer is this long. */
    EXPECT(resident_bytes() - before < 2L * COUNT);
    OK(optim_read_state(loaded.optimizer, 0, OPTIM_MOMENT2_MAX, 7, 1, &maximum));
    NEAR(maximum, 0.001, 1e-9);
}
