#!/bin/sh
# Runs each release's program against this library, and against a copy in which every struct and the
# saved settings have grown:  released.sh BUILD
# COMPILE is the compiler with its flags, and SOURCES the library's C files but for its loops.
# shellcheck disable=SC2086 # Those two are lists of words.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
build=$(realpath "$1") later=$scratch/later
SEGMENTATION_FAULT=139

# change FILE SCRIPT: edits the copy, and fails if that makes no difference.
change() {
    cp "$later/$1" "$scratch/before" && sed -i -E "$2" "$later/$1" &&
        ! cmp -s "$scratch/before" "$later/$1"
}

# The loops use no public struct, so they are taken as they were built.
rebuild() (
    cd "$later" || exit
    for source; do $COMPILE -Isrc -fPIC -c "$source" -o "$(echo "$source" | tr / _).o" || exit; done
    $COMPILE -shared ./*.o "$build"/obj/loops/*/*.o -lm \
        -Wl,--version-script=packaging/liboptim.map -o liboptim.so.0
)

grow_everything() {
    mkdir "$later" && cp -R include src packaging "$later" &&
        change include/optim.h '/^    size_t size;$/,/^\} optim_/s/^\} optim_/    double added, more[7];\n&/' &&
        change src/api/struct_versions.h 's/(UP_TO\((\w+), \w+\))\);$/\1, UP_TO(\2, more));/' &&
        change src/core/fields.c 's/FIELD\(optim_config, lr, REAL\),/& ADDED_FIELD(optim_config, added, REAL, 1),/' &&
        rebuild $SOURCES src/gpu/absent.c
}

runs_with() { LD_LIBRARY_PATH=$1 "$scratch/program" tests/data/checkpoints; }

# fails_after FILE SCRIPT STATUS PATTERN: the program notices that mistake in the later library.
fails_after() {
    cp "$later/$1" "$scratch/sound" && change "$1" "$2" && rebuild "$1" &&
        exits "$3" "$4" runs_with "$later"
    noticed=$?
    cp "$scratch/sound" "$later/$1" && rebuild "$1" && return $noticed
}

crashes_after() { fails_after src/api/sized.c "$1" $SEGMENTATION_FAULT ''; }

check "a later library builds" grow_everything
# The oldest comes last, and its program then shows that mistakes are noticed.
for release in $(printf '%s\n' tests/abi/released/* | sort -rV); do
    check "$release builds" $COMPILE "$release/program.c" -L"$build" -loptim -lm -o "$scratch/program"
    check "$release runs with this library" prints 'it all works' runs_with "$build"
    check "$release runs with the later one" prints 'it all works' runs_with "$later"
done

check "reading the new size is noticed" crashes_after 's/memcpy\(ours, given, used\)/memcpy(ours, given, type->size)/'
check "so is writing it" crashes_after 's/used - sizeof\(size_t\)/type->size - sizeof(size_t)/'
check "so is walking an array by it" crashes_after 's/index \* stride/index * type->size/'
check "so is a new setting without a default" fails_after src/core/fields.c \
    's/ADDED_FIELD\(optim_config, added, REAL, 1\)/FIELD(optim_config, added, REAL)/' 1 'no valid added'

finish released
