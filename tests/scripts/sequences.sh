#!/bin/sh
# The test of random sequences must make every call that takes an optimizer.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

calls=$(tr -d '\n' <include/optim.h | grep -Eo 'optim_[a-z_]+\( *(const )?optim_optimizer \*optimizer' |
    cut -d'(' -f1)
check "the calls are found" test "$(echo "$calls" | wc -l)" -ge 36
for call in $calls; do
    check "$call is made" grep -q "$call(" tests/suite/sequences/*.c tests/support/checkpoints.c tests/support/routes.c
done

finish sequences
