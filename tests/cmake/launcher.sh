#!/bin/sh
# CMake runs its compilers through this:  launcher.sh COMPILER ARGUMENT...
# It notes each command in $NOTES, under the name that the object has in the Makefile's build.
set -eu

previous=''
for argument; do
    [ "$previous" != -c ] || source=$argument
    previous=$argument
done
name=$(echo "${source#"$ROOT"/}" | sed -E 's|\.cu?$||; s|.*/loops_(.*)_([0-9]+)$|loops/\1/\2|')
mkdir -p "$NOTES/${name%/*}"
echo "$*" >"$NOTES/$name"
exec "$@"
