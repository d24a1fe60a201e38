/* PEFT may save the base model's embeddings beside an adapter's own weights. They are frozen unless
 * its config lists them under "modules_to_save", and the base model counts them already. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/json.h"
#include "model.h"
#include "program.h"
#include "system.h"
#include "words.h"

/* The name of the module that a weight belongs to. Its length is 0 for any other entry. */
static const char *module_of(const char *name, size_t *length) {
    const char *end = strrchr(name, '.'), *start = end;
    *length = 0;
    if (!end || strcmp(end, ".weight") != 0)
        return name;
    while (start > name && start[-1] != '.')
        start--;
    *length = (size_t)(end - start);
    return start;
}

static bool is_module_to_save(struct scanner *config, const char *name) {
    const char *key = next_key(config, true), *module = NULL;
    for (; key && strcmp(key, "modules_to_save") != 0; key = next_key(config, false))
        require(skip_value(config));
    if (!key || !accept_token(config, "[") || accept_token(config, "]"))
        return false;
    do
        require(scan_string(config, &module));
    while (!strstr(name, module) && accept_token(config, ","));
    return strstr(name, module) != NULL;
}

static bool is_frozen_by_config(const char *adapter, const char *name) {
    char *path = joined(adapter, (size_t)(file_name_of(adapter) - adapter), "adapter_config.json");
    bool is_frozen = false;
    if (kind_of_path(path) != NOTHING_THERE) {
        char *text = text_of(current_file = path);
        is_frozen = !is_module_to_save(&(struct scanner){text, text}, name);
        current_file = adapter;
        free(text);
    }
    free(path);
    return is_frozen;
}

/* A module to save is there under its plain name too. */
bool is_surplus(const char *adapter, const char *name) {
    size_t length = 0;
    const char *module = module_of(name, &length);
    return is_among(module, length, "base_layer original_module modules_to_save") ||
           (is_among(module, length,
                     "embed_tokens lm_head wte word_embeddings embed_in embed_out shared") &&
            is_frozen_by_config(adapter, name));
}
