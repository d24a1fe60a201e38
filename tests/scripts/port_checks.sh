# shellcheck shell=sh disable=SC2154 # The harness sets $scratch.
# Sourced by the tests of the builds for other systems, after the harness.

# The names on standard input are the header's functions, all and only those.
is_the_api() {
    sed -n 's/^OPTIM_API .*\(optim_[a-z0-9_]*\)(.*/\1/p' include/optim.h | sort >"$scratch/api"
    grep -q optim_step "$scratch/api" && sort | diff "$scratch/api" -
}

# The variables of the build reach this make through MAKEFLAGS.
staged=$scratch/staged
in_stage() { "$MAKE" -s "$1" PREFIX="$staged"; }

# links OUTPUT [--static]: the minimal example, with the flags of the staged install.
links() {
    flags=$(PKG_CONFIG_LIBDIR=$staged/lib/pkgconfig pkg-config --cflags --libs ${2:+"$2"} optim) || return
    if [ $# = 2 ]; then flags=$(echo "$flags" | sed "s|-loptim|$staged/lib/liboptim.a|"); fi
    # shellcheck disable=SC2086 # Words of a command.
    $CC examples/minimal.c $flags -o "$1"
}

uninstalls() { in_stage uninstall && equal "$(find "$staged" ! -type d)" ''; }
