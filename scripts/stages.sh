# shellcheck shell=sh
# Runs commands as stages under one deadline, carries on after any failure, and sums up.

# begin_stages LOG_FOLDER SECONDS
begin_stages() {
    logs=$1 deadline=$(($(date +%s) + $2))
    rows='' failures=0 not_run=0 running=''
    mkdir -p "$logs" || exit
    # timeout leaves the terminal's process group, so an interrupt has to be passed on.
    trap '[ -z "$running" ] || kill "$running"; exit 130' HUP INT TERM
}

# record NAME OUTCOME DETAIL [SECONDS]
record() {
    case $2 in
    FAILED) failures=$((failures + 1)) ;;
    'NOT RUN') not_run=$((not_run + 1)) ;;
    esac
    rows="$rows
$(printf '%-12s %-9s %7s  %s' "$1" "$2" "${4:--}" "$3")"
}

# stage NAME MOST_SECONDS JUDGE COMMAND...
# The outcome follows the exit status. JUDGE may then read $status and $log, and change $outcome and
# $detail.
stage() {
    name=$1 limit=$2 judge=$3 log=$logs/$1.log started=$(date +%s)
    shift 3
    echo "== $name: $*"
    : >"$log"
    [ "$limit" -le $((deadline - started)) ] || limit=$((deadline - started))
    if [ "$limit" -le 0 ]; then
        outcome='NOT RUN'
        record "$name" "$outcome" 'no time was left'
        return
    fi

    timeout --kill-after=3 "$limit" "$@" >"$log" 2>&1 </dev/null &
    running=$!
    wait "$running"
    status=$? running='' took=$(($(date +%s) - started))

    outcome=FAILED detail="exit status $status"
    [ "$status" != 0 ] || outcome=passed detail=''
    if [ "$status" != 0 ] && [ "$took" -ge "$limit" ]; then
        detail="stopped after $limit seconds"
    else
        "$judge"
    fi
    [ "$outcome" != FAILED ] || tail -n 15 "$log"
    record "$name" "$outcome" "$detail" "$took"
}

by_status() { :; }

# summarize TITLE VERDICT
summarize() {
    printf '\n%s\n%-12s %-9s %7s  %s%s\n%s\n' "$1" stage outcome seconds detail "$rows" "$2" |
        tee "$logs/summary.txt"
}
