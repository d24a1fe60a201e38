# shellcheck shell=sh
# Runs commands as stages under one deadline, and carries on after any failure. Each stage leaves a
# log and a row, so a later run can take up those that are unfinished.

# begin_stages LOG_FOLDER ARCHIVE SECONDS PATIENCE WANTED
# PATIENCE multiplies each stage's limit of time. WANTED has names, or `rest`, or nothing for all.
begin_stages() {
    logs=$1 archive=$2 deadline=$(($(date +%s) + $3)) patience=$4 wanted=" $(echo "$5" | tr , ' ') "
    running='' pending='' known=' rest '
    [ -n "$5" ] || rm -rf "$logs"
    mkdir -p "$logs" "$(dirname "$archive")" && touch "$logs/rows" || exit
    # timeout leaves the terminal's process group, so an interrupt has to be passed on.
    trap '[ -z "$running" ] || kill $running; exit 130' HUP INT TERM
}

is_wanted() {
    known="$known$1 "
    case $wanted in
    '  ' | *" $1 "*) ;;
    *' rest '*) ! grep -Eq "^$1 +(passed|MISSED|FAILED|skipped) " "$logs/rows" ;;
    *) false ;;
    esac
}

unknown_stages() {
    for name in $wanted; do
        case $known in *" $name "*) ;; *) printf ' %s' "$name" ;; esac
    done
}

# The archive is replaced whole, so a run that is killed leaves the last one.
pack_logs() { tar -czf "$archive.part" -C "$logs" . && mv "$archive.part" "$archive"; }

# record NAME OUTCOME DETAIL [SECONDS]
record() {
    sed -i "/^$1 /d" "$logs/rows"
    printf '%-13s %-10s %3s %s\n' "$1" "$2" "${4:--}" "$3" | tee -a "$logs/rows"
    pack_logs
}

count_stages() { grep -Ec "^[^ ]+ +$1 " "$logs/rows"; }
name_stages() { awk -v outcome="$1" '$2 == outcome { printf " %s", $1 }' "$logs/rows"; }

# skip_stage NAME WHY
skip_stage() { ! is_wanted "$1" || record "$1" skipped "$2"; }

# start_always NAME MOST_SECONDS JUDGE COMMAND...: it runs beside the others until await_stages.
# The outcome follows the exit status. JUDGE may then read $status and $log, and change $outcome and
# $detail.
start_always() {
    name=$1 limit=$(($2 * patience)) judge=$3 started=$(date +%s)
    shift 3
    known="$known$name "
    [ "$limit" -le $((deadline - started)) ] || limit=$((deadline - started))
    if [ "$limit" -le 0 ]; then
        outcome=unfinished
        record "$name" "$outcome" 'no time was left'
        return
    fi
    echo "\$ $*" >"$logs/$name.log"
    timeout --kill-after=3 "$limit" "$@" >>"$logs/$name.log" 2>&1 </dev/null &
    running="$running $!" pending="$pending $!:$name:$limit:$judge:$started"
}

start_stage() { ! is_wanted "$1" || start_always "$@"; }

# A stage hangs if it has had all of its own time, and printed nothing in the last half of that.
judge_stopped() {
    if [ $((started + limit)) -ge "$deadline" ]; then
        outcome=unfinished detail='the time for all stages ran out'
    elif [ "$(stat -c %Y "$log")" -gt $((started + limit / 2)) ]; then
        outcome=unfinished detail="still at work after $limit seconds"
    else
        detail="hung: stopped after $limit seconds"
    fi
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
        124 | 137) judge_stopped ;;
        *) "$judge" ;;
        esac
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

# The ends of the failed stages' logs, in about so many characters together.
print_failures() {
    for name in $(name_stages FAILED); do
        echo "-- $name failed:"
        tail -n 12 "$logs/$name.log" | tail -c $(($1 / $(count_stages FAILED)))
    done
}
