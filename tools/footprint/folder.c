/* The folders that transformers, diffusers and PEFT save. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/json.h"
#include "model.h"
#include "program.h"
#include "system.h"

#define PEFT_ADAPTER "adapter_model"
#define DIFFUSERS_ADAPTER "pytorch_lora_weights"

#define NO_WEIGHTS                                                                                 \
    "this folder has no model.safetensors, diffusion_pytorch_model.safetensors or "                \
    "adapter_model.safetensors, and no index of one; for weights in another format, load the "     \
    "model and call liboptim.torch.footprint"

/* NULL if the folder lacks it. `name` starts with a slash. The caller frees the path. */
static char *path_in(const char *folder, const char *name) {
    char *path = joined(folder, strlen(folder), name);
    if (kind_of_path(path) != NOTHING_THERE)
        return path;
    free(path);
    return NULL;
}

/* A variant is a copy of the weights in another dtype. Its name stands before the last dot. */
static char *find_weights(const char *folder) {
    static const char *const stems[] = {"model", "diffusion_pytorch_model", PEFT_ADAPTER,
                                        DIFFUSERS_ADAPTER};
    static const char *const endings[] = {"safetensors.index.json",      "safetensors",
                                          "safetensors.index.bf16.json", "bf16.safetensors",
                                          "safetensors.index.fp16.json", "fp16.safetensors"};
    char *path = NULL, name[64];
    for (int stem = 0; stem < COUNT_OF(stems); stem++)
        for (int ending = 0; !path && ending < COUNT_OF(endings); ending++) {
            snprintf(name, sizeof name, "/%s.%s", stems[stem], endings[ending]);
            path = path_in(folder, name);
        }
    return path;
}

static void read_weights(struct model *model, const char *folder) {
    char *path = find_weights(folder);
    current_file = folder;
    if (!path)
        fail(NO_WEIGHTS);
    read_file(model, path);
    current_file = NULL;
    free(path);
}

/* Models have a config.json. Schedulers and tokenizers name theirs otherwise. */
static void read_component(struct model *model, const char *pipeline, const char *name) {
    char *slashed = joined("/", 1, name), *folder = joined(pipeline, strlen(pipeline), slashed);
    char *config = path_in(folder, "/config.json"), *weights = find_weights(folder);
    char *prefix = joined(name, strlen(name), ".");
    model->prefix = prefix;
    if (config || weights)
        read_weights(model, folder);
    model->prefix = "";
    free(prefix);
    free(weights);
    free(config);
    free(folder);
    free(slashed);
}

/* A component's value is its library and class, or [null, null] if the pipeline goes without. */
static void read_pipeline(struct model *model, const char *folder, const char *index) {
    current_file = index;
    char *text = text_of(index);
    struct scanner scanner = {text, text};
    for (const char *key = next_key(&scanner, true); key; key = next_key(&scanner, false)) {
        struct scanner value = scanner;
        if (accept_token(&value, "[") && accept_token(&value, "\""))
            read_component(model, folder, key);
        current_file = index;
        require(skip_value(&scanner));
    }
    current_file = NULL;
    free(text);
}

bool is_adapter(const char *path) {
    char *index = path_in(path, "/model_index.json"), *found = index ? NULL : find_weights(path);
    const char *name = file_name_of(found ? found : path);
    const bool is_one = strcmp(name, PEFT_ADAPTER ".safetensors") == 0 ||
                        strcmp(name, DIFFUSERS_ADAPTER ".safetensors") == 0;
    free(found);
    free(index);
    return is_one;
}

void read_folder(struct model *model, const char *folder) {
    char *index = path_in(folder, "/model_index.json");
    if (index)
        read_pipeline(model, folder, index);
    else
        read_weights(model, folder);
    free(index);
}
