/* A libFuzzer target: any bytes as a checkpoint. A load that fails must change nothing. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/checksum.h"
#include "checkpoint/source.h"
#include "checkpoint/text.h"
#include "core/optimizer.h"

enum { ELEMENTS = 32 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition) {
    if (!condition)
        abort();
}

static bool read_bytes(void *user, int64_t offset, void *bytes, size_t count) {
    memcpy(bytes, (const char *)user + offset, count);
    return true;
}

/* Makes the header's checksum right, or few inputs would get past it. */
static void fix_checksum(struct heap *heap, const optim_io *io) {
    struct source source;
    (void)open_source(&source, heap, NULL, io);
    const char *value = source.is_ours ? find_metadata(&source.header, HEADER_CRC_KEY, "") : NULL;
    if (value && strlen(value) == CRC_DIGITS)
        put_hex((char *)io->user + LENGTH_BYTES + (value - (char *)source.text.memory),
                header_crc(&source.tables, &source.header), CRC_DIGITS);
    close_source(&source);
}

static void try_loading(const optim_io *io, optim_dtype dtype, optim_format moments) {
    static const uint8_t zeros[ELEMENTS * sizeof(double)];
    _Alignas(double) uint8_t weights[sizeof zeros] = {0};
    const optim_config config = OPTIM_ADAM_DEFAULTS;
    const optim_tensor tensor = {OPTIM_TENSOR_INIT,        .name = "w",
                                 .data = weights,          .count = ELEMENTS,
                                 .dtype = dtype,           .moment1_format = moments,
                                 .moment2_format = moments};
    const optim_load_options options = {OPTIM_LOAD_OPTIONS_INIT, .io = io, .weights = true};
    optim_optimizer *optimizer = NULL;
    require(optim_create(NULL, &config, &optimizer) == OPTIM_OK &&
            optim_add(optimizer, &tensor, NULL) == OPTIM_OK);
    fix_checksum(heap_of(optimizer), io);
    require(optim_load(optimizer, &options) == OPTIM_OK ||
            memcmp(weights, zeros, sizeof zeros) == 0);
    require(optim_step(optimizer) == OPTIM_OK && optim_destroy(optimizer) == OPTIM_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const optim_io io = {OPTIM_IO_INIT, .user = malloc(size), .read = read_bytes,
                         .length = (int64_t)size};
    require(io.user != NULL);
    memcpy(io.user, data, size);
    try_loading(&io, OPTIM_F64, OPTIM_FORMAT_FULL);
    try_loading(&io, OPTIM_BF16, OPTIM_FORMAT_8BIT);
    try_loading(&io, OPTIM_BF16, OPTIM_FORMAT_4BIT);
    free(io.user);
    return 0;
}
