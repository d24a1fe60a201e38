/* Finding a function in a library that the program may have loaded, without loading it. It is all
 * in this header, so that a build without CUDA does not link the loader's library. */
#ifndef BASE_OS_LOADED_SYMBOL_H
#define BASE_OS_LOADED_SYMBOL_H

#include <dlfcn.h>
#include <link.h>

/* Starts zeroed. */
struct symbol_search {
    unsigned long long libraries_added;
    void *found;
};

static inline int count_added_libraries(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

/* The search is slow, so it is made again only when the loader has added a library. */
static inline void *symbol_if_loaded(const char *library, const char *symbol,
                                     struct symbol_search *search) {
    const unsigned long long searched_at = search->libraries_added;
    if (search->found)
        return search->found;
    dl_iterate_phdr(count_added_libraries, &search->libraries_added);
    if (search->libraries_added != searched_at) {
        void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
        if (handle)
            search->found = dlsym(handle, symbol);
    }
    return search->found;
}

#endif
