# shellcheck shell=sh
# The processes that people have started from a login, and not in a job.

# Prints UID PID for each. What a session runs as another user, such as with sudo, is its owner's too.
# Left out: services and containers, the admin who runs this, and the programs on which a job depends.
list_session_processes() {
    grep -sE '^(Name:|State:|Uid:|0::)' /proc/[0-9]*/status /proc/[0-9]*/cgroup | awk -F '\t' -v admin="${SUDO_UID:-0}" '
        function show(owner) { if (owner + 0 && owner != admin) print owner, pid }
        { split($1, path, "/"); pid = path[3] }
        /^[^:]*:(Name:\t(srun|salloc)$|State:\tZ)/ { spared[pid] }
        /^[^:]*:Uid:/ { uid[pid] = $2 }
        /^[^:]*:0::/ && !(pid in spared) && /\/(user\.slice|sshd?(@[^\/]*)?\.service|cron\.service|step_extern)(\/|$)/ {
            show(uid[pid])
            if (match($0, /\/user-[0-9]+\.slice/)) show(substr($0, RSTART + 6, RLENGTH - 12))
        }'
}

observe_sessions() {
    section sessions
    list_session_processes | cut -d' ' -f1 | sort -u | xargs -r getent passwd | cut -d: -f1
}

# end_sessions NAME: each program has 5 s to save its work.
end_sessions() {
    owner=$(id -u -- "$1")
    loginctl disable-linger "$owner" 2>/dev/null || true
    signal_sessions TERM "$owner" || signal_sessions HUP "$owner" || wait_until 5 signal_sessions 0 "$owner" ||
        wait_until 10 signal_sessions KILL "$owner" || fail "$1 has processes that can't be ended"
}

# signal_sessions SIGNAL UID: succeeds if there was no process to signal.
signal_sessions() {
    pids=$(list_session_processes | awk -v uid="$2" '$1 == uid { print $2 }')
    [ -n "$pids" ] || return 0
    # shellcheck disable=SC2086
    kill -s "$1" $pids 2>/dev/null || true
    return 1
}
