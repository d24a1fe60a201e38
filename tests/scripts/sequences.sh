#!/bin/sh
# The random sequences must make every call that takes an optimizer:  sequences.sh TEST_COMMAND...
# The command ends where a pattern of tests follows. The dynamic linker binds a function when it is
# first called, and LD_DEBUG has it say so.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

# calls_in NAME COMMAND...: leaves the calls that it has bound in a file of that name.
calls_in() {
    list=$scratch/$1
    shift
    LD_DEBUG=bindings LD_DEBUG_OUTPUT=$list.log "$@"
    status=$?
    sed -n "/file [^ ]*liboptim[^ ]* .* to /!s/.*symbol .\(optim_[a-z_]*\)'.*/\1/p" "$list".log.* >"$list"
    return $status
}

# What is bound with no test at all proves nothing.
is_called() { grep -qx "$1" "$scratch/made" && ! grep -qx "$1" "$scratch/at_start"; }

check "the sequences pass" calls_in made "$@" 'sequences/*'
calls_in at_start "$@" 'no_suite/*' >/dev/null 2>&1
calls=$(tr -d '\n' <include/optim.h | grep -Eo 'optim_[a-z_]+\( *(const )?optim_optimizer \*optimizer' |
    cut -d'(' -f1)
check "the header's calls are found" test "$(echo "$calls" | wc -l)" -ge 36
for call in $calls; do
    check "$call is called" is_called "$call"
done

finish sequences
