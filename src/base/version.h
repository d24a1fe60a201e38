/* The version of this library, as text. */
#ifndef BASE_VERSION_H
#define BASE_VERSION_H

#include "optim.h"

#define QUOTED_NUMBER(number) #number
#define DOTTED(major, minor, patch)                                                                \
    QUOTED_NUMBER(major) "." QUOTED_NUMBER(minor) "." QUOTED_NUMBER(patch)
#define LIBRARY_VERSION DOTTED(OPTIM_VERSION_MAJOR, OPTIM_VERSION_MINOR, OPTIM_VERSION_PATCH)

#endif
