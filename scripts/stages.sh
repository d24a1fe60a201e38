# shellcheck shell=sh
# Runs commands as stages under one deadline, carries on after any failure, and sums up.

# begin_stages LOG_FOLDER SECONDS PATIENCE: the last multiplies each stage's limit of time.
begin_stages() {
    logs=$1 deadline=$(($(date +%s) + $2)) patience=$3
    rows='' failures=0 not_run=0 running='' pending=''
    mkdir -p "$logs" || exit
    # timeout leaves the terminal's process group, so an interrupt has to be passed on.
    trap '[ -z "$running" ] || kill $running; exit 130' HUP INT TERM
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

# start_stage NAME MOST_SECONDS JUDGE COMMAND...: it runs beside the others until await_stages.
# The outcome follows the exit status. JUDGE may then read $status and $log, and change $outcome and
# $detail.
start_stage() {
    name=$1 limit=$(($2 * patience)) judge=$3 started=$(date +%s)
    shift 3
    echo "== $name: $*"
    : >"$logs/$name.log"
    [ "$limit" -le $((deadline - started)) ] || limit=$((deadline - started))
    if [ "$limit" -le 0 ]; then
        outcome='NOT RUN'
        record "$name" "$outcome" 'no time was left'
        return
    fi
    timeout --kill-after=3 "$limit" "$@" >"$logs/$name.log" 2>&1 </dev/null &
    running="$running $!" pending="$pending $!:$name:$limit:$judge:$started"
}

# Judges them in the order of their start, so a stage's seconds include the wait for earlier ones.
await_stages() {
    for waiting in $pending; do
        IFS=: read -r process name limit judge started <<FIELDS
$waiting
FIELDS
        wait "$process"
        status=$? running=${running#" $process"} log=$logs/$name.log

        outcome=FAILED detail="exit status $status"
        case $status in
        0) outcome=passed detail='' && "$judge" ;;
        124 | 137) detail="stopped after $limit seconds" ;;
        *) "$judge" ;;
        esac
        [ "$outcome" != FAILED ] || tail -n 15 "$log"
        record "$name" "$outcome" "$detail" $(($(date +%s) - started))
    done
    pending=''
}

# The same for one that runs alone.
stage() {
    start_stage "$@"
    await_stages
}

by_status() { :; }

# summarize TITLE VERDICT
summarize() {
    printf '\n%s\n%-12s %-9s %7s  %s%s\n%s\n' "$1" stage outcome seconds detail "$rows" "$2" |
        tee "$logs/summary.txt"
}
