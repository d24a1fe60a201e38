/* A sharded model, by its model.safetensors.index.json. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/json.h"
#include "checkpoint/source.h"
#include "model.h"
#include "program.h"

struct placed {
    const char *name, *file;
};

/* Sorted by name. */
struct weight_map {
    struct allocation storage;
    struct placed *of;
    size_t count;
};

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct placed *)a)->name, ((const struct placed *)b)->name);
}

static int by_file(const void *a, const void *b) {
    return strcmp(((const struct placed *)a)->file, ((const struct placed *)b)->file);
}

static void require_json(const struct scanner *scanner, bool is_valid) {
    if (!is_valid)
        fail("this is not the JSON of an index, at byte %td", scanner->at - scanner->start);
}

const char *next_key(struct scanner *scanner, bool is_first) {
    const char *key = NULL;
    require_json(scanner, !is_first || accept_token(scanner, "{"));
    if (accept_token(scanner, "}"))
        return NULL;
    require_json(scanner, (is_first || accept_token(scanner, ",")) &&
                              scan_string(scanner, &key) == OPTIM_OK && accept_token(scanner, ":"));
    return key;
}

static struct weight_map read_weight_map(struct scanner *scanner) {
    struct weight_map map = {0};
    const char *key = next_key(scanner, true);
    for (; key && strcmp(key, "weight_map") != 0; key = next_key(scanner, false))
        require_json(scanner, skip_value(scanner) == OPTIM_OK);
    for (; key && (key = next_key(scanner, map.count == 0)); map.count++) {
        require(heap_grow(host_heap(), (map.count + 1) * sizeof *map.of, &map.storage));
        map.of = map.storage.memory;
        map.of[map.count].name = key;
        require_json(scanner, scan_string(scanner, &map.of[map.count].file) == OPTIM_OK);
    }
    if (map.count == 0)
        fail("this JSON has no \"weight_map\" with tensors, so it is no "
             "model.safetensors.index.json");
    qsort(map.of, map.count, sizeof *map.of, by_name);
    for (size_t i = 1; i < map.count; i++)
        if (by_name(&map.of[i - 1], &map.of[i]) == 0 && by_file(&map.of[i - 1], &map.of[i]) != 0)
            fail("it puts \"%s\" in two shards", map.of[i].name);
    return map;
}

struct shard {
    const char *file;
    struct source source;
};

/* A name counts in the shard that the index gives it, or else in the first that has it. */
static bool counts_in(const struct weight_map *map, const struct shard *shards,
                      const struct shard *shard, const char *name) {
    const struct placed *placed =
        bsearch(&(struct placed){name, NULL}, map->of, map->count, sizeof *map->of, by_name);
    if (placed)
        return strcmp(placed->file, shard->file) == 0;
    while (!find_entry(&shards->source.header, name, ""))
        shards++;
    return shards == shard;
}

static void open_shard(struct shard *shard, const char *index) {
    char *path = joined(index, (size_t)(file_name_of(index) - index), shard->file);
    require(open_header(&shard->source, host_heap(), current_file = path));
    close_input(&shard->source.file);
    current_file = index;
    free(path);
}

void read_index(struct model *model, char *text, const char *path) {
    struct weight_map map = read_weight_map(&(struct scanner){text, text});
    struct placed *wanted = allocate((int64_t)map.count, sizeof *wanted);
    memcpy(wanted, map.of, map.count * sizeof *wanted);
    qsort(wanted, map.count, sizeof *wanted, by_file);
    int64_t shard_count = 1;
    for (size_t i = 1; i < map.count; i++)
        shard_count += by_file(&wanted[i - 1], &wanted[i]) != 0;

    struct shard *shards = allocate(shard_count, sizeof *shards), *shard = shards;
    for (size_t i = 0; i < map.count; shard++) {
        const struct header *header = &shard->source.header;
        shard->file = wanted[i].file;
        open_shard(shard, path);
        for (; i < map.count && strcmp(wanted[i].file, shard->file) == 0; i++)
            if (!find_entry(header, wanted[i].name, ""))
                fail("it puts \"%s\" in %s, which does not have it", wanted[i].name, shard->file);
        for (size_t k = 0; k < header->entry_count; k++)
            if (counts_in(&map, shards, shard, header->entries[k].name))
                add_entry(model, &shard->source, &header->entries[k]);
    }
    while (shard > shards)
        close_source(&(--shard)->source);
    free(shards);
    free(wanted);
    heap_release(host_heap(), ON_HOST, &map.storage);
}
