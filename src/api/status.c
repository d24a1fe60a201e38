/* Errors and the version. */
#include "base/error.h"
#include "base/version.h"

const char *optim_last_error(void) {
    return error_text();
}

const char *optim_status_name(optim_status status) {
    switch (status) {
    case OPTIM_OK:
        return "OPTIM_OK";
    case OPTIM_ERROR_INVALID:
        return "OPTIM_ERROR_INVALID";
    case OPTIM_ERROR_OVERLAP:
        return "OPTIM_ERROR_OVERLAP";
    case OPTIM_ERROR_NOT_FOUND:
        return "OPTIM_ERROR_NOT_FOUND";
    case OPTIM_ERROR_OUT_OF_MEMORY:
        return "OPTIM_ERROR_OUT_OF_MEMORY";
    case OPTIM_ERROR_UNSUPPORTED:
        return "OPTIM_ERROR_UNSUPPORTED";
    case OPTIM_ERROR_NOT_BUILT:
        return "OPTIM_ERROR_NOT_BUILT";
    case OPTIM_ERROR_NO_DRIVER:
        return "OPTIM_ERROR_NO_DRIVER";
    case OPTIM_ERROR_NO_DEVICE:
        return "OPTIM_ERROR_NO_DEVICE";
    case OPTIM_ERROR_DEVICE:
        return "OPTIM_ERROR_DEVICE";
    case OPTIM_ERROR_IN_GRAPH:
        return "OPTIM_ERROR_IN_GRAPH";
    case OPTIM_ERROR_IO:
        return "OPTIM_ERROR_IO";
    case OPTIM_ERROR_BAD_FILE:
        return "OPTIM_ERROR_BAD_FILE";
    case OPTIM_ERROR_MISMATCH:
        return "OPTIM_ERROR_MISMATCH";
    case OPTIM_ERROR_PARTLY_LOADED:
        return "OPTIM_ERROR_PARTLY_LOADED";
    case OPTIM_ERROR_TRANSPORT:
        return "OPTIM_ERROR_TRANSPORT";
    }
    return "unknown status";
}

const char *optim_version(void) {
    return LIBRARY_VERSION;
}
