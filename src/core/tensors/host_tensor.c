#include "core/tensors/host_tensor.h"

#include <inttypes.h>
#include <stdio.h>

struct tensor_label label_tensor(int64_t id, const char *name) {
    struct tensor_label label;
    if (!name) {
        (void)snprintf(label.text, sizeof label.text, "tensor %" PRId64, id);
        return label;
    }
    (void)snprintf(label.text, sizeof label.text, "tensor %" PRId64 " %s", id, quote(name).text);
    return label;
}
