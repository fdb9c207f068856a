# shellcheck shell=sh disable=SC2154 # snapshot-settings.sh has the variables.
# The program of a node that people log in to, and that takes no snapshots.

do_relay_task() {
    case $task in
    run)
        printf '0\000report' | reach_peer question >"$REPORT_COPY.new" && mv "$REPORT_COPY.new" "$REPORT_COPY"
        rm -f "$REPORT_COPY.new"
        ;;
    relay) reach_peer question <&3 || exit ;;
    report) report_snapshots "$REPORT_COPY" ;;
    esac
}
