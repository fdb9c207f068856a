#!/bin/sh
# The job of `cluster shell`. With no arguments this is its batch script, which starts the terminal,
# Jupyter and so on, and ends when the last of them has. So they outlive the connection that asked for
# them. The job's steps run a copy of it, with one of the tasks at the end.

here=${0%/*}
# A job that nobody joins gives its card back.
UNCLAIMED_SECONDS=900

hold() {
    here=$(mktemp -d "/tmp/cluster-shell-$SLURM_JOB_ID.XXXXXX") || exit 1
    trap 'rm -rf "$here"' EXIT
    trap exit TERM
    mkfifo "$here/requests" && cp "$0" "$here/copy" || exit 1
    exec 3<>"$here/requests"
    sleep "$UNCLAIMED_SECONDS" &
    timer=$! users=1
    await_process "$timer" &
    mv "$here/copy" "$here/run"
    while [ "$users" -gt 0 ] && read -r request what <&3; do
        case $request in
        start) run_service "$what" & ;;
        await) await_process "$what" & ;;
        *) users=$((users - 1)) && continue ;;
        esac
        users=$((users + 1))
        [ -z "$timer" ] || { kill "$timer" && wait "$timer"; timer=; }
    done
    # A step may still be handing its exit status over.
    retry 50 has_no_steps
    exit 0
}

await_process() { tail --pid "$1" -s 0.1 -f /dev/null; echo ended >&3; }

run_service() {
    env --default-signal sh "$here/run" "serve_$1" </dev/null >"$here/$1.log" 2>&1 3>&- &
    echo $! >"$here/$1/pid"
    wait $!
    rm -rf "${here:?}/$1"
    echo ended >&3
}

has_no_steps() { ! squeue --noheader --steps --jobs "$SLURM_JOB_ID" --format %i | grep -q '\.[0-9]'; }

# retry TENTHS COMMAND...
retry() {
    tries=$1
    shift
    until "$@"; do
        [ $((tries -= 1)) -gt 0 ] || return 1
        sleep 0.1
    done
}

fail() { echo "$1" >&2 && exit 1; }

# Keeps the job alive for as long as this process is.
use_job() { echo "await $$" >"$here/requests"; }

# start_service NAME SETTING: unless it runs. Each has a directory while it does.
start_service() {
    mkdir "$here/$1" 2>/dev/null || return 0
    printf %s "$2" >"$here/$1/setting"
    echo "start $1" >"$here/requests"
}

has_settled() { [ -S "$here/$1/socket" ] || [ ! -d "$here/$1" ]; }

await_socket() {
    retry 1500 has_settled "$1" && [ -d "$here/$1" ] && return 0
    fail "$(tail -n 12 "$here/$1.log")"
}

# tmux only keeps the screen. It takes no key and shows no bar, and what scrolls off stays in the user's own terminal.
serve_terminal() {
    cat >"$here/terminal/settings" <<'END'
set -g status off
set -g prefix None
set -g history-limit 20000
set -g default-terminal screen-256color
set -s escape-time 10
set -as terminal-overrides ',*:smcup@:rmcup@'
END
    exec tmux -D -u -S "$here/terminal/socket" -f "$here/terminal/settings"
}

screen() { tmux -N -u -S "$here/terminal/socket" "$@"; }

# use_terminal LINE: with no line, a shell.
use_terminal() {
    # The job has one terminal that outlives the connection.
    if [ -n "$1" ] && [ -d "$here/terminal" ]; then run_line "$1"; fi
    use_job
    start_service terminal "$1"
    await_socket terminal
    infocmp >/dev/null 2>&1 || export TERM=xterm-256color
    rm -f "$here/status" "$here/output"
    if screen has-session 2>/dev/null; then
        screen attach-session -d
    else
        screen new-session sh "$here/run" inside_terminal \; set-option -s exit-empty on
    fi
    # tmux clears the screen as it ends.
    [ ! -s "$here/output" ] || printf '\033[H\033[J%s\033[m\n' "$(cat "$here/output")"
    exit "$(cat "$here/status" 2>/dev/null || echo 0)"
}

inside_terminal() {
    line=$(cat "$here/terminal/setting")
    trap : INT QUIT
    if [ -n "$line" ]; then set -- sh -c "$line"; else set -- "${SHELL:-/bin/bash}" -l; fi
    env -u TMUX -u TMUX_PANE "$@"
    echo $? >"$here/status"
    [ -z "$line" ] || screen capture-pane -p -e -J -S - >"$here/output"
}

run_line() { use_job && exec sh -c "$1"; }

find_jupyter() {
    for program in jupyter-lab jupyter-notebook jupyter-server; do command -v "$program" >/dev/null && return 0; done
    return 1
}

# Only its owner can open its socket, and its token is in no argument.
serve_jupyter() {
    environment=$(cat "$here/jupyter/setting")
    [ -z "$environment" ] || [ -d "$environment/bin" ] || fail "there is no Python environment at $environment, seen from $PWD"
    [ ! -d "${environment:=.venv}/bin" ] || PATH=$(realpath "$environment")/bin:$PATH
    find_jupyter || PATH=$(timeout 20 "${SHELL:-/bin/bash}" -l -i -c 'printenv PATH' 2>/dev/null | tail -n 1):$PATH:$HOME/.local/bin
    # shellcheck disable=SC2016
    find_jupyter || fail 'Jupyter is not installed: run `python3 -m venv .venv; .venv/bin/pip install jupyterlab`, or name your environment with --env'
    JUPYTER_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
    echo "$JUPYTER_TOKEN" >"$here/jupyter/token"
    export JUPYTER_TOKEN JUPYTER_RUNTIME_DIR="$here/jupyter/runtime"
    exec "$program" --no-browser --allow-root --sock "$here/jupyter/socket"
}

serve_code() { exec sleep infinity; }

# open_service NAME SETTING: prints what the client needs to reach it.
open_service() {
    use_job
    start_service "$1" "$2"
    [ "$1" != jupyter ] || await_socket jupyter
    for key in host user; do [ -e "$here/$key-key" ] || ssh-keygen -q -t ed25519 -N '' -C '' -f "$here/$key-key" || exit 1; done
    printf '%s %s\n' user "$(id -un)" directory "$PWD" host-key "$(cat "$here/host-key.pub")" user-key "$(base64 -w0 "$here/user-key")"
    [ "$1" != jupyter ] || printf '%s %s\n' socket "$here/jupyter/socket" token "$(cat "$here/jupyter/token")"
}

has_stopped() { [ ! -d "$here/$1" ]; }

await_service() { until has_stopped "$1"; do sleep 1; done; }

stop_service() {
    has_stopped "$1" || kill "$(cat "$here/$1/pid")"
    retry 100 has_stopped "$1" || kill -KILL "$(cat "$here/$1/pid")"
}

# An sshd of the user's own, on standard input and output. It would drop the job's variables.
run_sshd() {
    variables=$(env | grep -E '^(SLURM_(JOB_|CPUS_|GPUS|MEM_|CONF)|CUDA_|NCCL_)[A-Z_]*=[-A-Za-z0-9_.,:/^()]+$' | tr '\n' ' ')
    exec /usr/sbin/sshd -i -f /dev/null -h "$here/host-key" -o "AuthorizedKeysFile=$here/user-key.pub" -o StrictModes=no -o UsePAM=no \
        -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no -o 'Subsystem=sftp internal-sftp' -o "SetEnv=$variables"
}

task=${1:-hold}
[ $# = 0 ] || shift
case $task in
hold) hold ;;
use_terminal) use_terminal "$@" ;;
inside_terminal) inside_terminal ;;
run_line) run_line "$@" ;;
open_service) open_service "$@" ;;
await_service) await_service "$@" ;;
stop_service) stop_service "$@" ;;
run_sshd) run_sshd ;;
serve_terminal) serve_terminal ;;
serve_jupyter) serve_jupyter ;;
serve_code) serve_code ;;
*) fail "an older \`cluster\` began this job; end it with \`cluster shell --end\`" ;;
esac
