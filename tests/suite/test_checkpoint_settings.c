/* The settings in a checkpoint's metadata, which are read by name. */
#include <stdio.h>

#include "support/checkpoints.h"

#define LR "lr=0x1.0000000000000p-2"
#define BETAS "beta1=0x1.0000000000000p-1 beta2=0x1.8000000000000p-1"
#define THE_REST                                                                                   \
    "eps=0x1.0000000000000p-20 weight_decay=0x0.0000000000000p-1022 decoupled_decay=1 amsgrad=0 "  \
    "maximize=0 eps_before_correction=0 no_bias_correction=0 seed=7"

/* Of the string with its NUL. */
static uint32_t extend_crc(uint32_t crc, const char *text) {
    for (size_t i = 0; i <= strlen(text); i++) {
        crc = ~crc ^ (unsigned char)text[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320U : 0);
        crc = ~crc;
    }
    return crc;
}

/* A file with one group, the settings of one tensor and no entries, written as docs/checkpoints.md
 * says. */
static optim_status load_settings(optim_optimizer *optimizer, const char *group,
                                  const char *tensor) {
    const char *const strings[] = {"liboptim.group.0", group, "liboptim.tensor.w", tensor,
                                   "liboptim.version", "3"};
    char file[1024];
    uint32_t crc = 0;
    for (int i = 0; i < LENGTH(strings); i++)
        crc = extend_crc(crc, strings[i]);
    const uint64_t length = (uint64_t)snprintf(
        file + sizeof length, sizeof file - sizeof length,
        "{\"__metadata__\":{\"%s\":\"%s\",\"%s\":\"%s\",\"%s\":\"%s\","
        "\"liboptim.header_crc32\":\"%08x\"}}",
        strings[0], strings[1], strings[2], strings[3], strings[4], strings[5], crc);
    memcpy(file, &length, sizeof length);
    struct tape tape = {.bytes = file, .length = sizeof length + length};
    return LOAD(optimizer, &tape, .weights = false);
}

static optim_status load_group(optim_optimizer *optimizer, const char *settings) {
    return load_settings(optimizer, settings, "");
}

static optim_config config_of(const optim_optimizer *optimizer) {
    optim_config config = base_config();
    OK(optim_get_config(optimizer, 0, &config));
    return config;
}

TEST(checkpoint_settings, come_in_any_order) {
    const char *const orders[] = {LR " " BETAS " " THE_REST, THE_REST " " LR " " BETAS};
    for (int i = 0; i < LENGTH(orders); i++) {
        optim_optimizer *optimizer = test_optimizer(base_config());
        OK(load_group(optimizer, orders[i]));
        const optim_config config = config_of(optimizer);
        EXPECT(config.lr == 0.25 && config.beta1 == 0.5 && config.beta2 == 0.75);
        EXPECT(config.eps == 0x1p-20 && config.decoupled_decay && config.seed == 7);
    }
}

TEST(checkpoint_settings, that_are_missing_repeated_malformed_or_unknown_change_nothing) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    REFUSED(load_group(optimizer, BETAS " " THE_REST), OPTIM_ERROR_BAD_FILE, "no valid lr");
    REFUSED(load_group(optimizer, LR " " BETAS " " THE_REST " " LR), OPTIM_ERROR_BAD_FILE,
            "no valid lr");
    REFUSED(load_group(optimizer, "lr=0.25 " BETAS " " THE_REST), OPTIM_ERROR_BAD_FILE,
            "no valid lr");
    REFUSED(load_group(optimizer, LR " " BETAS " " THE_REST "x"), OPTIM_ERROR_BAD_FILE,
            "no valid seed");
    REFUSED(load_group(optimizer, LR " " BETAS " " THE_REST " lr2=1"), OPTIM_ERROR_UNSUPPORTED,
            "the setting \"lr2\", which liboptim");
    EXPECT(config_of(optimizer).lr == base_config().lr);
}

TEST(checkpoint_settings, name_the_formats_and_an_unknown_one_is_refused) {
    struct tape tape = {0};
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_owned(optimizer,
              named("w", (struct spec){4, OPTIM_BF16, .master_format = OPTIM_MASTER_F32_STOCHASTIC,
                                       .moment2_format = OPTIM_FORMAT_8BIT}));
    OK(SAVE(optimizer, &tape, .weights = false));
    const char *names = "moment1_format=full moment2_format=8bit master_format=f32_stochastic\"";
    EXPECT(memmem(tape.bytes, tape.length, names, strlen(names)));
    REFUSED(load_settings(optimizer, LR " " BETAS " " THE_REST, "moment2_format=3bit count=4"),
            OPTIM_ERROR_UNSUPPORTED, "the format \"3bit\", which liboptim");
}
