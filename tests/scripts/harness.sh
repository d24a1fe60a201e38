# shellcheck shell=sh
# Sourced by the shell tests, which run from the repository's root. It gives them $scratch.

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM
passed=0 failed=0

# check CLAIM COMMAND...: the command must succeed. Its output shows only if it does not.
check() {
    claim=$1
    shift
    if ("$@") >"$scratch/log" 2>&1; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED: $claim"
        sed 's/^/    /' "$scratch/log"
    fi
}

# exits STATUS PATTERN COMMAND...: it ends with that status, and a line of its output matches.
exits() {
    expected=$1 pattern=$2
    shift 2
    output=$("$@" 2>&1)
    status=$?
    printf '%s\n' "$output" "wanted status $expected and /$pattern/; the status was $status"
    [ "$status" = "$expected" ] && printf '%s\n' "$output" | grep -q -e "$pattern"
}

prints() { exits 0 "$@"; }
refuses() { exits 1 "$@"; }

equal() {
    printf 'got:    %s\nwanted: %s\n' "$1" "$2"
    [ "$1" = "$2" ]
}

# resumes STOP OPTION...: the script's `train`, broken off and resumed, ends as a whole run does.
resumes() {
    stop=$1
    shift
    train --save "$scratch/whole" "$@" &&
        train --save "$scratch/part" --stop-after "$stop" "$@" &&
        ! cmp "$scratch/whole" "$scratch/part" &&
        prints "resumed after .* $stop\$" train --resume "$scratch/part" --save "$scratch/part" "$@" &&
        cmp "$scratch/whole" "$scratch/part"
}

# Turns decimal numbers, one on each line, into bytes. Not every awk can print a zero byte.
bytes() { printf '%b' "$(awk '{ printf "\\0%o", $1 }')"; }

finish() {
    echo "$1: $passed passed, $failed failed"
    [ "$failed" = 0 ]
}
