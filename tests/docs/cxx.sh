#!/bin/sh
# The C++ program in docs/installing.md. CXX is the compiler, and LIBRARY links liboptim and BLAS.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

awk '/^```/ { inside = /^```cpp$/; next } inside' docs/installing.md >"$scratch/program.cpp"

# Adam's first step moves each weight by lr, against the sign of its gradient.
# shellcheck disable=SC2086 # Both are lists of words.
works_as() {
    $CXX -std="$1" -Wall -Wextra -Wpedantic -Werror "$scratch/program.cpp" $LIBRARY -o "$scratch/program" &&
        prints '^0.75 1.25$' "$scratch/program"
}

for standard in c++11 c++20; do
    check "the program works as $standard, without warnings" works_as $standard
done

finish 'C++ docs'
