# shellcheck shell=sh disable=SC2154,SC2034 # Other files set or use the variables.
# The program of the node that takes the snapshots. Its tasks are:
#   run                what its timer runs: a snapshot if one is due, thinning, and a check if one is due
#   store REQUEST      one of store.sh
#   carry read|write   the same for restic, which would go on trying for minutes after a failure
#   share-key          gives the store a copy of the key for the admins of today
#   report             what `status` shows

do_snapshot_task() {
    case $task in
    run) run_snapshots ;;
    store) ask_store "$task_argument" <&3 || exit ;;
    carry) ask_store "$task_argument" <&3 || ! grep -qx "PPid:.$PPID" /proc/$$/status || kill -KILL "$PPID" ;;
    share-key) share_key ;;
    report) report_snapshots "$SNAPSHOTS/report" && describe_sources ;;
    esac
}

# A snapshot that an admin waits for is not held up by the upkeep.
run_snapshots() {
    enter_snapshots
    is_wanted=false status=0
    [ ! -e wanted ] || { is_wanted=true && rm wanted; }
    if "$is_wanted" || is_due tried "$every" || [ "$(noted stored)" != "$target" ]; then
        (set -e; take_snapshot)
        status=$?
    fi
    # Thinning can make room for the next snapshot. After any other failure, it would only fail too.
    if ! "$is_wanted" && [ -n "$(noted taken)" ] && { [ "$status" = 0 ] || [ -n "$(noted '!full')" ]; } &&
        is_due thinned $((every < 86400 ? every : 86400)); then
        (set -e; failure='!upkeep'; look_after_store; note_down '!upkeep'; note_down thinned "$(date +%s)")
        status=$((status + $?))
    fi
    exit "$status"
}
