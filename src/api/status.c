/* Errors and the version. */
#include "base/error.h"
#include "base/version.h"

const char *optim_last_error(void) {
    return error_text();
}

#define NAME_CASE(status)                                                                          \
    case status:                                                                                   \
        return #status

const char *optim_status_name(optim_status status) {
    switch (status) {
        NAME_CASE(OPTIM_OK);
        NAME_CASE(OPTIM_ERROR_INVALID);
        NAME_CASE(OPTIM_ERROR_OVERLAP);
        NAME_CASE(OPTIM_ERROR_NOT_FOUND);
        NAME_CASE(OPTIM_ERROR_OUT_OF_MEMORY);
        NAME_CASE(OPTIM_ERROR_UNSUPPORTED);
        NAME_CASE(OPTIM_ERROR_NOT_BUILT);
        NAME_CASE(OPTIM_ERROR_NO_DRIVER);
        NAME_CASE(OPTIM_ERROR_NO_DEVICE);
        NAME_CASE(OPTIM_ERROR_DEVICE);
        NAME_CASE(OPTIM_ERROR_IN_GRAPH);
        NAME_CASE(OPTIM_ERROR_IO);
        NAME_CASE(OPTIM_ERROR_BAD_FILE);
        NAME_CASE(OPTIM_ERROR_MISMATCH);
        NAME_CASE(OPTIM_ERROR_PARTLY_LOADED);
        NAME_CASE(OPTIM_ERROR_TRANSPORT);
    }
    return "unknown status";
}

const char *optim_version(void) {
    return LIBRARY_VERSION;
}
