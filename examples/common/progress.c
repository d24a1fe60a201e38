#include "check.h"
#include "run.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define GENERATOR_KEY "generator"
#define DATA_KEY "data_crc32"

static void ignore_note(void *user, const char *key, const char *value) {
    (void)user, (void)key, (void)value;
}

void check_save_path(const char *path) {
    struct stat file;
    optim_load_options options = {OPTIM_LOAD_OPTIONS_INIT, .path = path,
                                  .on_metadata = ignore_note};
    if (path && stat(path, &file) == 0 && file.st_size > 0 &&
        optim_read_metadata(NULL, &options) == OPTIM_ERROR_BAD_FILE)
        fail("--save would overwrite %s, which is not a checkpoint", path);
}

void save_progress(const char *path, optim_optimizer *optimizer, run_identity identity, int done,
                   rng generator) {
    if (!path)
        return;
    char count[24], state[24], crc[24];
    snprintf(count, sizeof count, "%d", done);
    snprintf(state, sizeof state, "%" PRIu64, generator.state);
    snprintf(crc, sizeof crc, "%" PRIu32, identity.data_crc);
    const char *keys[] = {identity.unit, GENERATOR_KEY, DATA_KEY}, *values[] = {count, state, crc};
    optim_save_options options = {OPTIM_SAVE_OPTIONS_INIT,   .path = path,
                                  .weights = true,           .metadata_keys = keys,
                                  .metadata_values = values, .metadata_count = 3};
    check(optim_save(optimizer, &options));
}

typedef struct notes {
    run_identity ours;
    uint64_t done, state;
    int found;
    bool has_other_data; /* a checkpoint need not tell */
} notes;

static void take_note(void *user, const char *key, const char *value) {
    notes *saved = user;
    uint64_t number = strtoull(value, NULL, 10);
    bool is_count = strcmp(key, saved->ours.unit) == 0;
    if (strcmp(key, DATA_KEY) == 0)
        saved->has_other_data = number != saved->ours.data_crc;
    if (!is_count && strcmp(key, GENERATOR_KEY) != 0)
        return;
    *(is_count ? &saved->done : &saved->state) = number;
    saved->found++;
}

int resume_progress(const char *path, optim_optimizer *optimizer, run_identity identity,
                    rng *generator) {
    if (!path)
        return 0;
    notes saved = {.ours = identity};
    optim_load_options options = {OPTIM_LOAD_OPTIONS_INIT, .path = path, .weights = true,
                                  .on_metadata = take_note, .metadata_user = &saved};
    check(optim_load(optimizer, &options));
    if (saved.found != 2 || saved.done > INT_MAX)
        fail("%s was not saved by this program", path);
    if (saved.has_other_data)
        fail("%s was trained on other data than --data names", path);
    printf("resumed after %s %d\n", identity.unit, (int)saved.done);
    generator->state = saved.state;
    return (int)saved.done;
}
