#!/bin/sh
# Inspects a build for macOS, which cannot run here:  macos.sh BUILD ARCH
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
# shellcheck source=tests/scripts/port_checks.sh
. tests/scripts/port_checks.sh
build=$1 dylib=$1/liboptim.dylib
if [ "$2" = aarch64 ]; then cpu=ARM64 loops=neon; else cpu=X86_64 loops=avx512; fi

# Zig's linker adds these two to every dylib.
exports() {
    llvm-nm --extern-only --defined-only "$1" | awk 'NF == 3 { print substr($3, 2) }' |
        grep -vx -e __dso_handle -e _mh_dylib_header | is_the_api
}

needs() { llvm-objdump --macho --dylibs-used "$1" | awk 'NR > 1 { print $1 }' | LC_ALL=C sort | xargs; }
with_dylib='/usr/lib/libSystem.B.dylib @rpath/liboptim.1.dylib'

check "the dylib is for this CPU" prints " $cpu .* DYLIB " llvm-objdump --macho --private-header "$dylib"
check "it has that CPU's loops" prints "_loops_${loops}_32" llvm-nm "$dylib"
check "it exports the API and nothing else" exports "$dylib"
check "so does the static library" exports "$build/liboptim.a"
check "it needs only the system" equal "$(needs "$dylib")" "$with_dylib"
for tool in info parity footprint; do
    check "so does optim-$tool" equal "$(needs "$build/optim-$tool")" /usr/lib/libSystem.B.dylib
done

check "it installs" in_stage install
check "a program links with the installed dylib" links "$scratch/shared"
check "it names the dylib" equal "$(needs "$scratch/shared")" "$with_dylib"
check "and its folder" prints "$staged/lib\$" llvm-objdump --macho --rpaths "$scratch/shared"
check "a program links with the static library" links "$scratch/static" --static
check "it uninstalls" uninstalls

finish "macos $2"
