#!/bin/sh
# Runs a command as on a GPU machine that has no Criterion, no other package that pkg-config would
# find, no installer and no network:  bare_machine.sh COMMAND...
set -u
# shellcheck source=tests/scripts/harness.sh
. tests/scripts/harness.sh

mkdir -p "$scratch/bin" "$scratch/include/criterion" || exit
echo '#error Criterion is hidden' >"$scratch/include/criterion/criterion.h"
for program in apt apt-get dpkg sudo pip pip3 micromamba curl wget; do
    printf '#!/bin/sh\necho %s >>"%s"\nexit 127\n' $program "$scratch/tried" >"$scratch/bin/$program"
    chmod +x "$scratch/bin/$program"
done

if unshare --map-root-user --net true 2>/dev/null; then
    set -- unshare --map-root-user --net "$@"
else
    echo "bare_machine: this system allows no network namespace, so the network stays" >&2
fi
PATH=$scratch/bin:$PATH CPATH=$scratch/include PKG_CONFIG_LIBDIR=$scratch PKG_CONFIG_PATH='' "$@" || exit
if [ -e "$scratch/tried" ]; then
    echo "FAILED: it tried to run $(head -n 1 "$scratch/tried")"
    exit 1
fi
