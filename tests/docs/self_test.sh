#!/bin/sh
# Shows that check.sh finds each kind of fault.
# shellcheck disable=SC2016 # The backticks are Markdown's.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

page_with() {
    printf '%s\n' '# A title' "$@" >"$scratch/page.md"
    tests/docs/check.sh "$scratch/page.md"
}

check "a sound page passes" prints ' 3 passed, 0 failed' \
    page_with '[up](#a-title) and `make test DEPS=no`' '```c' 'optim_step(optimizer);' '```'
check "a wrong call" refuses 'page.md:3:' page_with '```c' 'optim_step(context);' '```'
check "a program that fails" refuses 'line 3' page_with '```c' 'int main(void) { return 1; }' '```'
check "a missing file" refuses 'gone.md exists' page_with '[it](gone.md)'
check "a missing heading" refuses '#gone exists' page_with '[it](page.md#gone)'
check "a missing target" refuses 'target tes$' page_with 'Run `make && sudo make -j2' 'tes`.'
check "one in a block" refuses 'target gone$' page_with '    make gone  # make test'

finish "the docs' check"
