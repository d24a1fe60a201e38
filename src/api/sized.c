#include "api/sized.h"

#include <string.h>

#include "base/version.h"

static size_t size_of(const void *given) {
    return *(const size_t *)given;
}

/* The bytes of fields that a struct of this size has; 0 if no version has that size. */
static size_t used_bytes(const struct sized_type *type, size_t size) {
    for (int version = 0; version < MOST_VERSIONS; version++)
        if (type->versions[version].size == size)
            return type->versions[version].used;
    return 0;
}

static optim_status wrong_size(const struct sized_type *type, size_t size, size_t wanted) {
    return FAIL(OPTIM_ERROR_INVALID,
                "%s.size is %zu, but must be %zu: was the struct begun with its _INIT or _DEFAULTS "
                "macro, from a header no newer than liboptim %s?",
                type->name, size, wanted, LIBRARY_VERSION);
}

optim_status check_sized(const struct sized_type *type, const char *argument, const void *given) {
    if (!given)
        return FAIL(OPTIM_ERROR_INVALID, "%s is NULL", argument);
    return used_bytes(type, size_of(given)) ? OPTIM_OK
                                            : wrong_size(type, size_of(given), type->size);
}

optim_status copy_in(const struct sized_type *type, const char *argument, const void *given,
                     void *ours) {
    const size_t used = given ? used_bytes(type, size_of(given)) : 0;
    if (used < type->size)
        memset(ours, 0, type->size);
    if (used == 0)
        return check_sized(type, argument, given);
    memcpy(ours, given, used);
    return OPTIM_OK;
}

optim_status copy_element_in(const struct sized_type *type, const char *argument, const void *array,
                             int64_t index, void *ours) {
    if (!array || index == 0)
        return copy_in(type, argument, array, ours);
    const size_t stride = size_of(array);
    const char *element = (const char *)array + (size_t)index * stride;
    return size_of(element) == stride ? copy_in(type, argument, element, ours)
                                      : wrong_size(type, size_of(element), stride);
}

void copy_out(const struct sized_type *type, const void *ours, void *given) {
    const size_t used = used_bytes(type, size_of(given));
    memcpy((char *)given + sizeof(size_t), (const char *)ours + sizeof(size_t),
           used - sizeof(size_t));
}
