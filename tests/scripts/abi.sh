#!/bin/sh
# Holds the headers to their SONAME, and changes a copy of them for that check to notice.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
checker=$PWD/scripts/check_abi.py

# after EDIT COMMAND...: the edit applies to the header and to the version script.
after() {
    cp -R include packaging "$scratch" && cd "$scratch" &&
        sed -i "$1" include/optim.h packaging/liboptim.map && shift && "$@"
}
notices() { after "$2" refuses "changed: $1;" python3 "$checker" --record; }
is_recorded() { refuses 'make abi' python3 "$checker" && python3 "$checker" --record && python3 "$checker"; }
new_field='s/^} optim_config;/bool added; &/'

check "the headers are those of their SONAME" python3 "$checker"
check "a field in a struct's padding is noticed" notices optim_config "$new_field"
check "so is a renumbered status" notices optim_status 's/OPTIM_ERROR_IO = 11/OPTIM_ERROR_IO = 99/'
check "so is a constant" notices OPTIM_LANES 's/OPTIM_LANES 16/OPTIM_LANES 8/'
check "so is an argument" notices optim_set_lr 's/group, double lr)/group, float lr)/'
check "a new SONAME allows a change" after "$new_field; s/^OPTIM_[0-9]* {/OPTIM_999 {/" is_recorded

finish abi
