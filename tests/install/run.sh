#!/bin/sh
# Installs into a staging folder, and uses the result as users and packagers do:  run.sh VERSION SONAME
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh
export LC_ALL=C CC="${CC:-cc}" CXX="${CXX:-c++}"
unset PKG_CONFIG_PATH PKG_CONFIG_SYSROOT_DIR
version=$1 soname=$2
stage=$scratch/stage prefix=$scratch/prefix
staged=$stage$prefix libdir=$prefix/lib/multiarch

# Every folder is given, so that none comes from the make that runs this test.
staged_make() {
    "${MAKE:-make}" -j1 DESTDIR="$stage" PREFIX="$prefix" LIBDIR="$libdir" INCLUDEDIR=include \
        BINDIR=sbin "$@"
}
staged_files() { find "$stage" ! -type d | sort; }
dynamic_entries() { readelf -d "$2" | sed -n "s/.*($1).*\[\(.*\)\]/\1/p"; }
pc() { PKG_CONFIG_LIBDIR="$libdir/pkgconfig" pkg-config "$@" optim; }

# installs PREFIX LIBDIR MAKE_ARGUMENT...: these files and no others, even under a strict umask.
installs() {
    top=$stage$1 lib=$stage$2
    shift 2
    umask 077
    staged_make install "$@" && equal "$(staged_files)" "$(printf '%s\n' "$top/include/optim.h" \
        "$top/sbin/optim-info" "$top/sbin/optim-parity" "$top/sbin/optim-footprint" \
        "$lib/liboptim.a" "$lib/liboptim.so" "$lib/$soname" \
        "$lib/pkgconfig/optim.pc" "$lib/cmake/optim/optim-config.cmake" \
        "$lib/cmake/optim/optim-config-version.cmake" | sort)" &&
        equal "$(find "$top" ! -perm -444)" ''
}

uninstalls() { staged_make uninstall "$@" && equal "$(staged_files)" ''; }

# exports_the_api NM_OPTION FILE. Type A is the name of the symbol version.
exports_the_api() {
    equal "$(nm "$1" --defined-only "$2" | awk 'NF == 3 && $2 != "A" { print $3 }' |
        sed 's/@.*//' | sort)" \
        "$(sed -n 's/^OPTIM_API [^(]*\(optim_[a-z0-9_]*\)(.*/\1/p' include/optim.h | sort)"
}

needs_only_the_runtime() {
    needed=$(dynamic_entries NEEDED "$1")
    echo "$needed" | grep -q '^libc\.' &&
        ! echo "$needed" | grep -Ev '^(lib(c|m|dl|rt|pthread|gomp|omp|iomp5)\.so|ld-|ld64\.)'
}

header_compiles() {
    printf '#include <optim.h>\noptim_config config = OPTIM_ADAMW_DEFAULTS;\n' |
        $1 -x "$2" -std="$3" -pedantic -Wall -Wextra -Werror -I"$prefix/include" -fsyntax-only -
}

# Even with warnings off, since the program would run with betas and eps of 0.
refuses_defaults_in_braces() {
    ! printf '#include <optim.h>\noptim_config config = {OPTIM_ADAMW_DEFAULTS, .lr = 1};\n' |
        $CC -x c -w -I"$prefix/include" -fsyntax-only -
}

# works PROGRAM LINKAGE
works() {
    if [ "$2" = shared ]; then wanted=$soname; else wanted=''; fi
    equal "$(dynamic_entries NEEDED "$1" | grep liboptim)" "$wanted" &&
        prints "^liboptim $version, weight 0.7500\$" "$1"
}

# works_by_pkg_config LANGUAGE LINKAGE
works_by_pkg_config() {
    if [ "$1" = c ]; then compiler="$CC -std=c11"; else compiler="$CXX -std=c++20"; fi
    if [ "$2" = shared ]; then
        flags="$(pc --cflags --libs) -Wl,-rpath,$libdir"
    else
        # Given both, the linker would take the shared library.
        flags=$(pc --cflags --libs --static | sed 's/-loptim/-l:liboptim.a/')
    fi
    # shellcheck disable=SC2086 # Both are lists of words.
    $compiler -x "$1" tests/install/consumer.c $flags -o "$scratch/consumer" &&
        works "$scratch/consumer" "$2"
}

builds_by_cmake() {
    unset MAKEFLAGS
    cmake -S tests/install -B "$scratch/cmake" -DWANTED_VERSION="$version" \
        -DCMAKE_PREFIX_PATH="$stage$libdir/cmake" && cmake --build "$scratch/cmake"
}

check "install honours DESTDIR, PREFIX, BINDIR and LIBDIR" installs "$prefix" "$libdir"
check "it writes nothing outside DESTDIR" test ! -e "$prefix"
check "no installed text names DESTDIR" equal "$(grep -rIlF "$stage" "$stage")" ''

# Before the files are at PREFIX, so that CMake has to find them where they were staged.
check "CMake finds a moved install, and checks its version and components" builds_by_cmake
cp -RP "$staged" "$prefix"
for language in c c++; do
    for linkage in shared static; do
        check "$language, $linkage, by CMake" works "$scratch/cmake/$language-$linkage" $linkage
        check "$language, $linkage, by pkg-config" works_by_pkg_config $language $linkage
    done
done
check "pkg-config has the version" equal "$(pc --modversion)" "$version"
check "pkg-config can move the prefix" \
    prints '-I/moved/include -L/moved/lib/multiarch' pc --define-variable=prefix=/moved --cflags --libs
check "the header is C99" header_compiles "$CC" c c99
check "the header is C++11" header_compiles "$CXX" c++ c++11
check "a _DEFAULTS macro inside braces does not compile" refuses_defaults_in_braces

check "the soname" equal "$(dynamic_entries SONAME "$libdir/liboptim.so")" "$soname"
check "the shared library exports the API alone" exports_the_api -D "$libdir/liboptim.so"
check "the static library exports the API alone" exports_the_api -g "$libdir/liboptim.a"
check "it needs only libc, libm and OpenMP" needs_only_the_runtime "$libdir/liboptim.so"
check "optim-info runs where it was installed" prints 'cpu self-check  *passed' "$prefix/sbin/optim-info"
check "so does optim-parity" prints '^Parity' "$prefix/sbin/optim-parity" tests/data/traces/torch_sparse.safetensors
check "and optim-footprint" prints 'parameters: 32$' "$prefix/sbin/optim-footprint" tests/data/checkpoints/v1_f32.safetensors
check "optim-info needs no more than the library does" needs_only_the_runtime "$prefix/sbin/optim-info"
check "uninstall leaves no file" uninstalls

# Programs that were built with release 0.2.0 load these.
keeps_an_earlier_library() {
    earlier=$stage$libdir/liboptim.so.0
    echo earlier >"$earlier.2.0" && ln -s liboptim.so.0.2.0 "$earlier" &&
        staged_make install && staged_make uninstall && equal "$(cat "$earlier")" earlier &&
        rm "$earlier" "$earlier.2.0"
}
check "neither touches the library of an earlier SONAME" keeps_an_earlier_library

odd="$scratch/R&D tools"
check "a relative LIBDIR, and a PREFIX with odd characters" \
    installs "$odd" "$odd/lib64" PREFIX="$odd" LIBDIR=lib64
check "such a PREFIX reaches optim.pc intact" \
    grep -xF "prefix=$odd" "$stage$odd/lib64/pkgconfig/optim.pc"
check "uninstall copes with both" uninstalls PREFIX="$odd" LIBDIR=lib64
check "a relative PREFIX is refused" exits 2 'must be an absolute path' staged_make install PREFIX=here

finish install
