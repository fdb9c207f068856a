# shellcheck shell=sh
# What commands do with the outbox. outbox.sh says how its queues are kept.

# show_unsent NAME QUEUE...
show_unsent() {
    name=$1
    shift
    section "$name-waiting"
    for queue in "$@"; do
        [ -z "$(find "$queue" -name '*.failed' -print -quit)" ] || cat "$queue/error"
    done | sort -u | head -n 6
    section "$name-lost"
    find "$@" -name lost -mtime -3 -exec cat {} + | sort -u | head -n 6
} 2>/dev/null

# check_outbox DIRECTORY RELAY_SETTINGS: what the controller could not send.
check_outbox() {
    cd "$1" 2>/dev/null || return 0
    # A queue can outlast its part of the config.
    [ ! -e "$2" ] || { show_unsent admins admin-*; show_unsent jobs jobs-*; }
    [ ! -e /etc/slurm/cluster-alerts-webhook ] || show_unsent chat chat
    section heartbeat
    [ ! -e /etc/slurm/cluster-alerts-heartbeat ] || cat heartbeat.error 2>/dev/null
}

# tell_person PROGRAM USER SUBJECT: as slurmctld would.
tell_person() { timeout 20 setpriv --reuid slurm --regid slurm --init-groups "$1" -s "$3" "$2" >/dev/null 2>&1; }
