# shellcheck shell=sh disable=SC2154 # snapshot-settings.sh has the variables.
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
