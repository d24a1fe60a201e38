#!/bin/sh
# What make installs, and when it must not. The system is a mock, with no real apt-get or compiler.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
system=$scratch/system
make=$(command -v "${MAKE:-make}")

mock() { { echo '#!/bin/sh' && cat; } >"$system/bin/$1" && chmod +x "$system/bin/$1"; }

# Makes a bare Debian system, with root logged in.
reset_system() {
    rm -rf "$system" && mkdir -p "$system/bin" && : >"$system/calls"
    for tool in chmod cmp env find flock grep mkdir sed; do
        if path=$(command -v $tool); then ln -s "$path" "$system/bin"; fi
    done
    echo ID=debian >"$system/os-release"
    echo 'echo 0' | mock id
    # It logs its operands, and installs a package as a program that succeeds.
    mock apt-get <<'MOCK'
[ "$DEBIAN_FRONTEND" = noninteractive ] || exit 100
operands=
for word; do case $word in -* | *=*) ;; *) operands="$operands $word" ;; esac; done
set -- $operands
printf '%s;' "$*" >>"$SYSTEM/calls"
shift
for package; do
    [ "$package" != gcc ] || package=cc
    echo '#!/bin/sh' >"$SYSTEM/bin/$package" && chmod +x "$SYSTEM/bin/$package"
done
MOCK
}

on_system() { env -i PATH="$system/bin" SYSTEM="$system" OS_RELEASE="$system/os-release" "$@"; }
deps() { on_system scripts/deps.sh "$@"; }
run_make() { on_system "$make" BUILD="$system/build" "$@"; }
calls_were() { equal "$(cat "$system/calls")" "$1"; }

installs_only_what_is_lacking() {
    mock cmake </dev/null
    prints 'lacking: zlib criterion$' deps zlib cmake criterion &&
        calls_were 'update;install zlib1g-dev pkg-config libcriterion-dev;'
}
names_the_packages_elsewhere() {
    echo ID=fedora >"$system/os-release"
    refuses 'Debian packages: libopenblas-openmp-dev' deps openblas && calls_were ''
}
uses_sudo_for_other_users() {
    echo 'echo 1000' | mock id
    mock sudo <<'MOCK'
printf 'sudo ' >>"$SYSTEM/calls"
exec "$@"
MOCK
    deps cmake && calls_were 'sudo update;sudo install cmake;'
}
make_demo_installs_a_compiler_first() {
    run_make demo
    prints '^update;install gcc libc6-dev;' cat "$system/calls"
}
deps_no_forbids_it() { exits 2 'apt-get install gcc' run_make test DEPS=no && calls_were ''; }
and_a_misspelt_no_too() { exits 2 'must be yes or no' run_make demo DEPS=0 && calls_were ''; }
# These fail for want of a compiler, which they must leave to the user.
make_and_install_and_dry_runs_install_nothing() {
    ! run_make && ! run_make install DESTDIR="$system/stage" && run_make -n demo && calls_were ''
}

for claim in installs_only_what_is_lacking names_the_packages_elsewhere uses_sudo_for_other_users \
    make_demo_installs_a_compiler_first deps_no_forbids_it and_a_misspelt_no_too \
    make_and_install_and_dry_runs_install_nothing; do
    reset_system
    check $claim $claim
done

finish deps
