#include "progress.h"

#include "check.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GENERATOR_KEY "generator"

option resume_option(checkpoint_paths *paths) {
    return (option){"--resume", "carry on from a saved run; repeat its other options",
                    .text = &paths->resume};
}

void save_progress(checkpoint_paths paths, optim_optimizer *optimizer, const char *unit, int done,
                   rng generator) {
    if (!paths.save)
        return;
    char count[24], state[24];
    snprintf(count, sizeof count, "%d", done);
    snprintf(state, sizeof state, "%" PRIu64, generator.state);
    const char *keys[] = {unit, GENERATOR_KEY}, *values[] = {count, state};
    optim_save_options options = {OPTIM_SAVE_OPTIONS_INIT,   .path = paths.save,
                                  .weights = true,           .metadata_keys = keys,
                                  .metadata_values = values, .metadata_count = 2};
    check(optim_save(optimizer, &options));
}

typedef struct notes {
    const char *unit;
    uint64_t done, state;
    int found;
} notes;

static void take_note(void *user, const char *key, const char *value) {
    notes *saved = user;
    bool is_count = strcmp(key, saved->unit) == 0;
    if (!is_count && strcmp(key, GENERATOR_KEY) != 0)
        return;
    *(is_count ? &saved->done : &saved->state) = strtoull(value, NULL, 10);
    saved->found++;
}

int resume_progress(checkpoint_paths paths, optim_optimizer *optimizer, const char *unit,
                    rng *generator) {
    if (!paths.resume)
        return 0;
    notes saved = {.unit = unit};
    optim_load_options options = {OPTIM_LOAD_OPTIONS_INIT, .path = paths.resume, .weights = true,
                                  .on_metadata = take_note, .metadata_user = &saved};
    check(optim_load(optimizer, &options));
    if (saved.found != 2 || saved.done > INT_MAX)
        fail("%s was not saved by this program", paths.resume);
    printf("resumed after %s %d\n", unit, (int)saved.done);
    generator->state = saved.state;
    return (int)saved.done;
}
