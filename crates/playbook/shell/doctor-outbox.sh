# shellcheck shell=sh
# What the controller could not send. outbox.sh says how its queues are kept.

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

check_outbox() {
    cd /run/cluster-mail 2>/dev/null || return 0
    # A queue can outlast its part of the config.
    [ ! -e /etc/slurm/cluster-mail-settings ] || { show_unsent admins admin-*; show_unsent jobs jobs-*; }
    [ ! -e /etc/slurm/cluster-alerts-webhook ] || show_unsent chat chat
    section heartbeat
    [ ! -e /etc/slurm/cluster-alerts-heartbeat ] || cat heartbeat.error 2>/dev/null
}
