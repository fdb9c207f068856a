# shellcheck shell=sh
# Tries the paths between nodes. A closed port looks like one that a firewall rejects, and only
# data that fills whole packets shows a wrong MTU, so for a moment each node answers on some ports.

ECHO_BYTES=30000

# start_echo KIND ADDRESS FIRST_PORT: as nobody. It ends by itself if this run is killed.
start_echo() {
    port=$3
    while grep -qs "^ *[0-9]*: [0-9A-F]*:$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; do
        port=$((port + 1))
    done
    systemd-run --quiet --collect --unit "cluster-echo-$port" -p User=nobody -p RuntimeMaxSec=600 \
        -p TasksMax=100 -p StandardOutput=null -p StandardError=null \
        systemd-socket-activate --accept --inetd --listen "$2:$port" timeout 30 head -c "$ECHO_BYTES" &&
        wait_until 10 is_echo_listening "$port" || return 0
    section "echo $1"; echo "$port"
}

is_echo_listening() { grep -q ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp; }

stop_echoes() { for port in "$@"; do systemctl stop "cluster-echo-$port" 2>/dev/null; done; }

show_mtu() { section mtu; cat "/sys/class/net/$1/mtu" 2>/dev/null; }

# try_paths LABEL ADDRESS PORT LISTENER NODE [LABEL...]...: all at once. Lists those that fail.
# LISTENER is a daemon of Slurm, or `echo`.
try_paths() {
    section paths
    while [ $# -gt 0 ]; do
        daemon_answers "$4" "$5" || try_path "$1" "$2" "$3" "$4" &
        shift 5
    done
    wait
}

# daemon_answers LISTENER 'NAME HOSTNAME': a daemon logs errors for a connection that asks it nothing.
daemon_answers() {
    case $1 in
    slurmctld) timeout 5 scontrol ping | grep -q ' is UP' ;;
    slurmdbd) timeout 5 sacctmgr --noheader show cluster format=cluster | grep -q . ;;
    slurmd) SLURMD_NODENAME=${2% *} timeout 5 scontrol show slurmd | grep -Eqi "^Hostname *= (${2% *}|${2#* })\$" ;;
    *) return 1 ;;
    esac
} 2>/dev/null

# shellcheck disable=SC2016
try_path() {
    if ! timeout 5 bash -c 'exec 4<>"/dev/tcp/$0/$1"' "$2" "$3" 2>/dev/null; then
        echo "$1 blocked"
    elif [ "$4" = echo ]; then
        words=$(timeout 8 bash -c 'exec 4<>"/dev/tcp/$0/$1" && head -c "$2" /dev/zero >&4 && head -c "$2" <&4' \
            "$2" "$3" "$ECHO_BYTES" 2>&1 >/dev/null)
        # A kernel with a low tcp_retries2 gives up before we do.
        case "$? $words" in '124 '* | *'timed out'*) echo "$1 stalled" ;; esac
    fi
}
