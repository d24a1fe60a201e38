#!/bin/sh
# Tests scripts/deps.sh on a mock system, whose PATH leads to no real apt-get, sudo or compiler.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
system=$scratch/system
make=$(command -v "${MAKE:-make}")

mock() { { echo '#!/bin/sh' && cat; } >"$system/bin/$1" && chmod +x "$system/bin/$1"; }

# Makes a bare Debian system, with root logged in.
reset_system() {
    rm -rf "$system" && mkdir -p "$system/bin" && : >"$system/calls"
    for tool in chmod cmp env find flock grep mkdir rmdir sed sleep; do
        if path=$(command -v $tool); then ln -s "$path" "$system/bin"; fi
    done
    echo ID=debian >"$system/os-release"
    echo 'echo 0' | mock id
    # It logs its operands, and installs a package as a program that succeeds.
    mock apt-get <<'MOCK'
mkdir "$SYSTEM/busy" || exit 100
trap 'rmdir "$SYSTEM/busy"' EXIT
[ "$DEBIAN_FRONTEND" = noninteractive ] || exit 100
operands=
for word; do case $word in -* | *=*) ;; *) operands="$operands $word" ;; esac; done
set -- $operands
printf '%s;' "$*" >>"$SYSTEM/calls"
sleep "${APT_SECONDS:-0}"
[ "$1" != "${APT_FAILS:-}" ] || exit 100
shift
for package; do
    [ "$package" != gcc ] || package=cc
    echo '#!/bin/sh' >"$SYSTEM/bin/$package" && chmod +x "$SYSTEM/bin/$package"
done
MOCK
}

on_system() { env -i PATH="$system/bin" SYSTEM="$system" OS_RELEASE="$system/os-release" "$@"; }
deps() { on_system scripts/deps.sh "$@"; }
deps_with() { on_system "$1" scripts/deps.sh "$2"; }
run_make() { on_system "$make" BUILD="$system/build" "$@"; }
calls_were() { equal "$(cat "$system/calls")" "$1"; }

installs_only_what_is_lacking() {
    mock cmake </dev/null
    prints 'lacking: zlib criterion$' deps zlib cmake criterion &&
        calls_were 'update;install zlib1g-dev pkg-config libcriterion-dev;'
}
is_silent_when_nothing_lacks() {
    mock cmake </dev/null
    said=$(deps cmake 2>&1) && equal "$said" '' && calls_were ''
}
knows_every_name() {
    refuses 'lacking: cc c++ clang aarch64 criterion openblas zlib pkg-config cmake lint qemu python' \
        on_system DEPS=no scripts/deps.sh cc c++ clang aarch64 criterion openblas zlib pkg-config \
        cmake lint qemu python fashion-mnist fortunes
}
obeys_deps_no() { refuses 'apt-get install cmake$' deps_with DEPS=no cmake && calls_were ''; }
rejects_a_bad_deps() { refuses 'must be yes or no' deps_with DEPS=0 cmake && calls_were ''; }
rejects_an_unknown_name() { refuses "'cmak' is not" deps cmake cmak && calls_were ''; }
installs_on_derivatives() {
    printf 'ID=pop\nID_LIKE="ubuntu debian"\n' >"$system/os-release"
    deps cmake && calls_were 'update;install cmake;'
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
gives_the_command_without_sudo() {
    echo 'echo 1000' | mock id
    refuses 'no sudo.*apt-get install cmake' deps cmake && calls_were ''
}
survives_a_failed_update() { prints 'update failed' deps_with APT_FAILS=update cmake; }
reports_a_failed_install() { refuses 'could not install cmake' deps_with APT_FAILS=install cmake; }
reports_an_install_that_did_not_help() { refuses 'still lacking.* cc' deps_with CC=no-such-cc cc; }
parallel_runs_install_once() {
    run_make -j APT_SECONDS=0.2 need-zlib need-pkg-config need-openblas &&
        equal "$(grep -o pkg-config "$system/calls")" pkg-config
}
make_demo_installs_a_compiler_first() {
    run_make demo
    prints '^update;install gcc libc6-dev;' cat "$system/calls"
}
make_passes_deps_no_on() {
    exits 2 'apt-get install gcc' run_make test DEPS=no &&
        exits 2 'apt-get install cmake' run_make need-cmake DEPS=no && calls_were ''
}
# These fail for want of a compiler, which they must leave to the user.
make_and_install_and_dry_runs_install_nothing() {
    ! run_make && ! run_make install DESTDIR="$system/stage" && run_make -n demo && calls_were ''
}

try() {
    reset_system
    check "$1" "$1"
}
try installs_only_what_is_lacking
try is_silent_when_nothing_lacks
try knows_every_name
try obeys_deps_no
try rejects_a_bad_deps
try rejects_an_unknown_name
try installs_on_derivatives
try names_the_packages_elsewhere
try uses_sudo_for_other_users
try gives_the_command_without_sudo
try survives_a_failed_update
try reports_a_failed_install
try reports_an_install_that_did_not_help
try parallel_runs_install_once
try make_demo_installs_a_compiler_first
try make_passes_deps_no_on
try make_and_install_and_dry_runs_install_nothing

finish deps
