#!/bin/sh
# Checks pages' C code, links and make targets:  check.sh PAGE...
# COMPILE is the compiler with its flags, and LIBRARY links liboptim.
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

# Writes each C block to $scratch/blocks/LINE.c. One without a main becomes a function's body.
extract_c() {
    awk -v folder="$scratch/blocks" -v page="$1" '
        inside && /^```/ {
            file = folder "/" start ".c"
            whole = body ~ /int main\(/
            if (!whole) printf "#include \"fragment.h\"\n%svoid fragment(void) {\n", includes > file
            printf "#line %d \"%s\"\n%s%s", start, page, body, whole ? "" : "}\n" > file
            close(file)
            inside = 0
        }
        inside { body = body $0 "\n"; if (/^#include/) includes = includes $0 "\n" }
        /^```c$/ { inside = 1; start = NR + 1; body = includes = "" }' "$1"
}

# A fragment is only compiled. So is a program for a GPU, since there may be none.
# shellcheck disable=SC2086 # The flags are lists of words.
builds_and_runs() {
    flags='' libraries='' launcher=''
    if grep -Eq 'MPI_|optim_mpi' "$1"; then
        flags="-DFRAGMENT_USES_MPI $(pkg-config --cflags mpi-c | sed 's/-I/-isystem /g')"
        libraries="-loptim_mpi $(pkg-config --libs mpi-c)"
        launcher='scripts/on-this-machine.sh 2'
    fi
    if ! grep -q 'int main(' "$1"; then
        $COMPILE $flags -Wno-unused-variable -fsyntax-only "$1"
    elif grep -Eq 'cuda|CUDA' "$1"; then
        $COMPILE $flags -fsyntax-only "$1"
    else
        $COMPILE $flags "$1" $libraries $LIBRARY -o "$scratch/program" &&
            $launcher env -C "$scratch" ./program </dev/null
    fi
}

prose() { awk '/^```/ { fenced = !fenced } !fenced' "$1"; }

# As GitHub makes them from the headings.
anchors() {
    prose "$1" | sed -n 's/^##* //p' | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

# leads_somewhere PAGE LINK
leads_somewhere() {
    file=$(dirname "$1")/${2%%#*}
    case $2 in '#'*) file=$1 ;; esac
    [ -e "$file" ] && case $2 in *'#'*) anchors "$file" | grep -qxe "${2#*#}" ;; esac
}

links() { prose "$1" | grep -o '](\([^)]*\))' | sed 's/^](//; s/)$//' | grep -v '://'; }

# The words after `make` in code, be it inline, indented or fenced, but for options and variables.
# shellcheck disable=SC2016 # The backticks are Markdown's.
targets() {
    {
        prose "$1" | grep -v '^```' | tr '\n' ' ' | grep -o '`[^`]*`' | tr -d '`'
        awk '/^```/ { shell = /^```(sh|bash)$/ } shell || /^    /' "$1"
    } | sed "s/'[^']*'//g; s/\"[^\"]*\"//g; s/#.*//" | tr '&;|' '[\n*]' |
        sed -En 's/^ *(sudo |[A-Z_]+=[^ ]* )*make //p' | tr ' ' '\n' | grep -x '[a-z][^=]*' | sort -u
}

is_target() { grep -Eq "^([^[:space:]#:=][^:=]* )?$1( [^:=]*)?:([^=]|\$)" Makefile mk/*.mk; }

for page; do
    rm -rf "$scratch/blocks" && mkdir "$scratch/blocks" && extract_c "$page" || exit
    for block in "$scratch"/blocks/*.c; do
        [ -e "$block" ] || continue
        check "$page: the C code at line $(basename "$block" .c) works" builds_and_runs "$block"
    done
    for link in $(links "$page"); do
        check "$page: $link exists" leads_somewhere "$page" "$link"
    done
    for target in $(targets "$page"); do
        check "$page: make has the target $target" is_target "$target"
    done
done

finish docs
