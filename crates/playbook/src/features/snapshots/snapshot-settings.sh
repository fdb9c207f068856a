# shellcheck shell=sh disable=SC2034 # Other files use the variables.
# What the programs for snapshots know of the cluster, and how they reach each other.

task=${1:-} task_argument=${2:-}
SNAPSHOTS=$STATE/snapshots
REPORT_COPY=/run/cluster-snapshots-report
# The mark of a directory that is the very one that the snapshots are of, or that has been restored from them.
ORIGINAL=.cluster-snapshots

# With a directory of root's in it, no one else's `rm -r` takes the mark away, and so stops everyone's snapshots.
mark_original() { [ -d "$1/$ORIGINAL" ] || mkdir -p "$1/$ORIGINAL/keep"; }

# use_schedule SECONDS SERVER TARGET: the two are the nodes that take and that store the snapshots.
use_schedule() { every=$1 server=$2 target=$3; }

# use_peer ADDRESS PORT: the target, or for a node that takes no snapshots the server.
use_peer() { peer_address=$1 peer_port=$2; }

# Whoever can open the lock can hold it.
enter_snapshots() {
    mkdir -p "$SNAPSHOTS"
    cd "$SNAPSHOTS" || exit
    umask 077
    exec 8>>lock
    flock 8
}

# reach_peer REQUEST: a host's own key is what the peer knows it by.
reach_peer() {
    set -- "cluster-backup@$peer_address" "$1"
    for key in /etc/ssh/ssh_host_*_key; do set -- -i "$key" "$@"; done
    ssh -F none -T -o BatchMode=yes -o IdentitiesOnly=yes -o ConnectTimeout=10 -o ServerAliveInterval=20 -o LogLevel=error \
        -o "UserKnownHostsFile=$STATE/snapshots-known-hosts" -o HostKeyAlias=snapshots -o StrictHostKeyChecking=yes \
        -p "$peer_port" "$@"
}

own_repository() { find -H "$SNAPSHOTS/store" -mindepth 2 -maxdepth 2 -name repository 2>/dev/null | head -n 1; }

# ask_store REQUEST: snapshots that are still on the server are read there, until they have moved to the target.
ask_store() {
    case $1 in read | keys) [ -z "$(own_repository)" ] || peer_address= ;; esac
    if [ -n "${peer_address:-}" ]; then reach_peer "$1"; else SSH_ORIGINAL_COMMAND=$1 /usr/local/sbin/cluster-snapshot-store; fi
}

# report_snapshots FILE: each line is a key and its value. The problems' keys begin with `!`.
report_snapshots() {
    printf 'server %s\ntarget %s\n' "$server" "$target"
    { cat "$1" 2>/dev/null || true; } |
        awk -v now="$(date +%s)" -v every="$every" -v since="$(stat -c %Y "$0")" -v up="$(cut -d. -f1 /proc/uptime)" '
            # The copy on another node is the whole report of the server.
            $1 !~ /^(server|target|!old)$/ { print }
            $1 == "taken" { since = $2 }
            # A machine that was off gets time to catch up.
            END {
                if (now - since > 2 * every && up > 2 * (every < 3600 ? every : 3600))
                    printf "!old no snapshot of the homes has been taken for %d hours\n", (now - since) / 3600
            }'
}
