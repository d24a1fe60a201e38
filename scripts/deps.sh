#!/bin/sh
# Makes sure that what a target needs is present:  scripts/deps.sh NAME...
# On Debian and Ubuntu it installs what is lacking, unless DEPS=no. Elsewhere it names the packages.
set -eu

# Sets the probe and the Debian packages of one name.
# shellcheck disable=SC2016 # A probe is expanded when it runs.
look_up() {
    case $1 in
    cc)            probe='builds c "${CC:-cc}"'        packages='gcc libc6-dev' ;;
    c++)           probe='builds c++ "${CXX:-c++}"'    packages='g++' ;;
    clang)         probe='builds c "clang -fopenmp"'   packages='clang libomp-dev' ;;
    libfuzzer)     probe='builds c "clang -fsanitize=fuzzer-no-link,address"'
                   packages='clang libclang-rt-dev' ;;
    aarch64)       probe='builds c aarch64-linux-gnu-gcc'
                   packages='gcc-aarch64-linux-gnu libc6-dev-arm64-cross' ;;
    mingw)         probe='has_mingw'                   packages='gcc-mingw-w64-x86-64-win32' ;;
    wine)          probe='wine --version'              packages='wine wine64' ;;
    llvm)          probe='has llvm-nm llvm-objdump'    packages='llvm' ;;
    criterion)     probe='has_library criterion'       packages='libcriterion-dev pkg-config' ;;
    openblas)      probe='has_library openblas'        packages='libopenblas-openmp-dev pkg-config' ;;
    zlib)          probe='has_library zlib'            packages='zlib1g-dev pkg-config' ;;
    mpi)           probe='has "${MPICC:-mpicc}" mpirun && has_mpi_header'
                   packages='libopenmpi-dev openmpi-bin' ;;
    mpich)         probe='has mpicc.mpich mpirun.mpich' packages='libmpich-dev mpich' ;;
    fashion-mnist) probe='test -f /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz'
                   packages='dataset-fashion-mnist' ;;
    fortunes)      probe='test -f /usr/share/games/fortunes/cookie' packages='fortunes' ;;
    pkg-config)    probe='has pkg-config'              packages='pkg-config' ;;
    cmake)         probe='has cmake'                   packages='cmake' ;;
    bear)          probe='has bear'                    packages='bear' ;;
    gcovr)         probe='has gcovr'                   packages='gcovr' ;;
    lint)          probe='has clang-format clang-tidy shellcheck'
                   packages='clang-format clang-tidy shellcheck' ;;
    qemu)          probe='has qemu-aarch64 qemu-x86_64' packages='qemu-user' ;;
    python)        probe='python3 -c "import ensurepip, venv"' packages='python3 python3-venv' ;;
    python-headers) probe='has_python_headers'         packages='python3-dev' ;;
    ccache)        probe='test -d /usr/lib/ccache'     packages='ccache' ;;
    git)           probe='has git'                     packages='git' ;;
    *)             die "'$1' is not a known dependency" ;;
    esac
}

say() { echo "deps: $*" >&2; }
die() { say "$@"; exit 1; }

has() {
    for program; do command -v "$program" >/dev/null || return; done
}

has_library() { pkg-config --exists "$1"; }

has_mpi_header() { echo '#include <mpi.h>' | "${MPICC:-mpicc}" -E -x c -; }

# Its linker cannot write to /dev/null.
has_mingw() { printf '#include <omp.h>\n#include <stdio.h>\n' | x86_64-w64-mingw32-gcc -E -x c -; }

has_python_headers() {
    include=$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    test -f "$include/Python.h"
}

# A compiler can be present without libc's headers or its runtime, so this links a program.
builds() {
    printf '#include <stdio.h>\nint main(void) { return puts(""); }\n' | $2 -x "$1" - -o /dev/null
}

# Sets `lacking` to the names whose probe fails, and `wanted` to their packages.
find_lacking() {
    lacking='' wanted=''
    for name; do
        look_up "$name"
        if eval "$probe" >/dev/null 2>&1; then continue; fi
        lacking="$lacking $name"
        for package in $packages; do
            case "$wanted " in *" $package "*) ;; *) wanted="$wanted $package" ;; esac
        done
    done
}

is_debian() { grep -Eqs '^ID(_LIKE)?=.*(debian|ubuntu)' "$os_release" && has apt-get; }

apt_get() {
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" \
        </dev/null >&2 9<&-
}

[ $# -gt 0 ] || die "usage: $0 NAME..."
case ${DEPS:=yes} in yes | no) ;; *) die "DEPS is '$DEPS', but must be yes or no" ;; esac
os_release=${OS_RELEASE:-/etc/os-release}

# Under `make -j`, runs take turns from before they probe, so that none sees half an install. The
# lock is on a file that every user can open and that needs no cleaning up.
if is_debian && has flock; then
    exec 9<"$os_release"
    flock 9
fi

find_lacking "$@"
[ -n "$lacking" ] || exit 0
say "lacking:$lacking"

is_debian || die "install your system's counterparts of these Debian packages:$wanted"
[ "$DEPS" = yes ] || die "DEPS=no forbids installing. As root, run: apt-get install$wanted"
sudo=''
if [ "$(id -u)" != 0 ]; then
    has sudo || die "there is no sudo. As root, run: apt-get install$wanted"
    sudo=sudo
fi

say "installing$wanted (DEPS=no forbids this)"
# One unreachable source fails the update, though the others may have all that is wanted.
apt_get update || say "apt-get update failed; trying with the package lists as they are"
# shellcheck disable=SC2086 # One word for each package.
apt_get install -y --no-install-recommends $wanted || die "apt-get could not install$wanted"

find_lacking "$@"
[ -z "$lacking" ] || die "still lacking after the install:$lacking. Check PATH, CC and CXX."
