#!/bin/sh
# Holds the libraries to the descriptions in packaging/:  run.sh BUILD
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

# An addition fails too, until `make abi` records it, so that it is held from then on.
same() { abidiff --harmless --no-architecture "$1" "$2"; }

for library in liboptim liboptim_mpi; do
    tests/abi/describe.sh "$1/$library.so" >"$scratch/$library.abi"
    check "$library has types to compare (build with -g)" grep -q "name='optim_config'" "$scratch/$library.abi"
    check "$library matches its description" same "packaging/$library.abi" "$scratch/$library.abi"
done

# notices PATTERN EDIT: abidiff reports that edit of the description.
notices() {
    sed "$2" packaging/liboptim.abi >"$scratch/edited.abi"
    report=$(same "$scratch/edited.abi" "$scratch/liboptim.abi") && return 1
    echo "$report" | grep -e "$1"
}
check "a renumbered status is noticed" notices OPTIM_ERROR_IO "s/\(OPTIM_ERROR_IO' value='\)/\19/"
check "so is a moved field" notices 'offset changed' "s/layout-offset-in-bits='128'/layout-offset-in-bits='160'/"
check "so is a renamed function" notices optim_stride "s/optim_step\(['@]\)/optim_stride\1/g"

finish abi
