#!/bin/sh
# Plants each kind of fault in a copy of the source, for the check of the layers to find.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

# finds FILE HEADER PATTERN
finds() {
    rm -rf "$scratch/src" && cp -R src "$scratch" && mkdir -p "$scratch/src/$(dirname "$1")" &&
        echo "#include $2" >>"$scratch/src/$1" &&
        refuses "$3" python3 scripts/check_layers.py "$scratch/src"
}

check "an include that runs upward" finds base/heap.c '"backend.h"' 'base/heap.c includes backend.h, which is not below'
check "one that runs sideways" finds dist/step.c '"checkpoint/text.h"' 'not below'
check "one that goes round the backend's interface" finds core/step/step.c '"cpu/apply.h"' 'not below'
check "one by a relative path" finds base/heap.c '"../core/optimizer.h"' 'no path from'
check "a circle of files" finds core/state/formats.c '"core/tensors/describe.h"' 'each other: .*core/tensors/describe'
check "a plan's inside, from without" finds dist/step.c '"core/optimizer_private.h"' 'private'
check "a system's header" finds checkpoint/sink.c '<unistd.h>' 'belongs in base/os'
check "a new folder" finds extras/new.c '"optim.h"' 'in no layer'

finish layers
