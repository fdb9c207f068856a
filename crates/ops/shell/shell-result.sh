# shellcheck shell=sh
# The status and output of a command of `cluster shell`. They are kept on the login node until the client
# has them, since the connection can drop, and the job ends with the command.

cluster_result=''

# find_result NAME
find_result() {
    for cluster_result in "/tmp/cluster-result-$1" "/dev/shm/cluster-result-$1"; do
        # shellcheck disable=SC3067 # dash has it.
        if [ -O "$cluster_result" ] && [ ! -L "$cluster_result" ]; then return 0; fi
    done
    cluster_result=''
    return 1
}

# begin_result NAME: the lock is held until all that writes there has ended.
begin_result() {
    find /tmp /dev/shm -maxdepth 1 -name 'cluster-result-*' -uid "$(id -u)" -mtime +6 -exec rm -rf {} +
    for cluster_result in "/tmp/cluster-result-$1" "/dev/shm/cluster-result-$1"; do
        mkdir -m 700 "$cluster_result" || continue
        if (cd "$cluster_result" && touch out err && echo lost >status); then
            exec 7>"$cluster_result/lock" && flock 7
            trim_result &
            return 0
        fi
        rm -rf "$cluster_result"
    done
    cluster_result=''
    return 1
} 2>/dev/null

# Only the last 64 MiB of a stream take room. STREAM.dropped says where they begin.
trim_result() {
    exec </dev/null >/dev/null 7>&-
    trap '' HUP
    cd "$cluster_result" || return 0
    while [ -e lock ] && ! flock -w 1 lock true; do
        touch .
        for stream in out err; do
            excess=$(($(stat -c %s "$stream" || echo 0) - (64 << 20)))
            [ "$excess" -le 0 ] || { echo "$excess" >next && mv next "$stream.dropped" && fallocate -p -o 0 -l "$excess" "$stream"; }
        done
    done
}

# keep_streams NAME: the client counts bytes from this mark on, past whatever the login shell has printed.
keep_streams() { begin_result "$1"; echo "$1"; echo "$1" >&2; }

# relay out|err: goes on reading once the connection has dropped.
relay() {
    [ -n "$cluster_result" ] || { tee -p /dev/null || echo unwritten >&6; return; }
    cd "$cluster_result" || return
    # shellcheck disable=SC2016
    { tee -p "$1" 2>/dev/null || rm -f "$1"; } | sh -c 'echo $$ >"$0.relay"; exec cat' "$1"
}

# As in_job, but the step outlives the connection.
in_job_for_good() {
    {
        cluster_status=$({ { { in_job "$@" 4>&- 5>&- 6>&-; echo $? >&6; } | relay out >&4; } 2>&1 | relay err >&5; } 6>&1)
    } 4>&1 5>&2
    # Output that a full disk has lost is no success.
    case $cluster_status in *unwritten*) cluster_status=1 ;; esac
    [ -z "$cluster_result" ] || echo "$cluster_status" >"$cluster_result/status"
    exit "$cluster_status"
}

# keep_screen JOB NAME: unless that is under way. The step has a session of its own, so it outlives the terminal.
keep_screen() (
    set +e
    ! find_result "$2" || exit 0
    begin_result "$2" || { echo "can't write in /tmp or /dev/shm on $(uname -n)" >&2 && exit 1; }
    trap '' HUP
    {
        exec </dev/null >/dev/null 2>&1
        # shellcheck disable=SC2034 # It belongs to in_job.
        cluster_launcher=setsid
        said=$(in_job "$1" "$2" '' await_screen "screen-$2" 2>&1 >"$cluster_result/out")
        echo $? >"$cluster_result/status"
        printf %s "$said" | grep -v 'Exited with exit code' >"$cluster_result/err"
    } &
)

# show_result NAME OUT_BYTES ERR_BYTES: what follows those bytes, as soon as there is something.
show_result() {
    find_result "$1" && cd "$cluster_result" || return 0
    # sshd may not have noticed that the old connection is dead, and the command would wait for it.
    for relay in *.relay; do
        read -r pid <"$relay" && [ "$(readlink "/proc/$pid/cwd")" = "$(pwd -P)" ] && kill -PIPE "$pid"
    done
    state=running
    for _ in $(seq 40); do
        flock -w 0.5 lock true && state=$(cat status) && break
        if [ "$(stat -c %s out)" -gt "$2" ] || [ "$(stat -c %s err)" -gt "$3" ]; then break; fi
    done
    section state; echo "$state"
    show_stream out "$2"
    show_stream err "$3"
} 2>/dev/null

show_stream() {
    [ -e "$1" ] || return 0
    section "$1"; tail -c "+$(($2 + 1))" "$1" | head -c 4M | base64 -w0
    section "$1-dropped"; cat "$1.dropped"
}

forget_result() { ! find_result "$1" || rm -rf "$cluster_result"; }
