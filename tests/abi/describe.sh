#!/bin/sh
# Prints what a program can depend on in a library, and nothing of this build:  describe.sh LIBRARY
exec abidw --headers-dir include --drop-private-types --exported-interfaces-only \
    --drop-undefined-syms --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture \
    --no-elf-needed --no-parameter-names --type-id-style hash "$1"
