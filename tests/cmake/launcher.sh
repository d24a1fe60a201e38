#!/bin/sh
# CMake runs its compilers through this:  launcher.sh COMPILER ARGUMENT...
# It notes each command in $NOTES, under the name that the object has in the Makefile's build.
#
# The f32 loops and the kernels take minutes to compile, so unless WHOLE=1 they are borrowed from
# $MAKE_BUILD. run.sh checks the commands that would have made them.
set -eu

previous='' dependencies=/dev/null
for argument; do
    case $previous in
    -c) source=$argument ;;
    -o) object=$argument ;;
    -MF) dependencies=$argument ;;
    esac
    previous=$argument
done
name=$(echo "${source#"$ROOT"/}" | sed -E 's|\.cu?$||; s|.*/loops_(.*)_([0-9]+)$|loops/\1/\2|')
mkdir -p "$NOTES/${name%/*}"
echo "$*" >"$NOTES/$name"

case $WHOLE:$source in
1:*) ;;
*/loops_*_32.c | *.cu)
    echo "$object: $source" >"$dependencies"
    exec cp "$MAKE_BUILD/obj/$name.o" "$object"
    ;;
esac
exec "$@"
