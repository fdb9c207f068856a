#!/bin/sh
# The job of `cluster shell`. With no arguments this is its batch script, which starts the terminal,
# Jupyter and so on, and ends when the last of them has. So they outlive the connection that asked for
# them. The job's steps run a copy of it, with one of the tasks at the end.

# Before this script sets any of its own.
CALLERS_VARIABLES=$(export -p)
here=${0%/*}
# A job that nobody joins gives its card back.
UNCLAIMED_SECONDS=900

hold() {
    here=$(mktemp -d "/tmp/cluster-shell-$SLURM_JOB_ID.XXXXXX") || exit 1
    trap 'rm -rf "$here"' EXIT
    trap exit TERM
    mkfifo "$here/requests" && cp "$0" "$here/copy" || exit 1
    save_job_variables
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

# variables_named PATTERN
variables_named() { env | sed -En "s/^(($1)[A-Za-z0-9_]*)=.*/\1/p"; }

# Makes them what `salloc` gives, and keeps Slurm's for the steps. A program that sees a number of tasks
# takes itself for one of them, and `sbatch` would pass a default amount of memory on to other jobs.
save_job_variables() {
    unset SLURM_NTASKS SLURM_NPROCS SLURM_MEM_PER_CPU SLURM_TRES_PER_TASK SLURM_EXPORT_ENV ENVIRONMENT
    export SLURM_JOB_NAME=interactive
    # shellcheck disable=SC2046
    (unset $(variables_named '[A-Za-z_]' | grep -Ev '^(SLURM|SRUN_|OPTIND$)'); export -p) >"$here/variables"
}

# The caller's variables, with the job's in place of this step's.
use_salloc_variables() {
    eval "$CALLERS_VARIABLES"
    # shellcheck disable=SC2046
    unset TMUX TMUX_PANE CLUSTER_SHELL_STEP CLUSTER_SHELL_NOTICE $(variables_named 'SLURM|SRUN_')
    # shellcheck disable=SC1091
    . "${0%/*}/variables"
}

# What the task prolog has to say.
show_notice() { [ -z "${CLUSTER_SHELL_NOTICE:-}" ] || printf '%s\n' "$CLUSTER_SHELL_NOTICE"; }

await_process() { tail --pid "$1" -s 0.1 -f /dev/null; echo ended >&3; }

run_service() {
    env --default-signal sh "$here/run" "serve_$1" </dev/null >"$here/$1.log" 2>&1 3>&- &
    echo $! >"$here/$1/pid"
    wait $!
    rm -rf "${here:?}/$1"
    echo ended >&3
}

has_no_steps() (
    # shellcheck disable=SC2046
    unset SLURM_CLUSTERS $(variables_named SQUEUE_)
    ! squeue --noheader --steps --jobs "$SLURM_JOB_ID" --format %i | grep -q '\.[0-9]'
)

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

# Keeps the job alive for as long as this step's slurmstepd is, which ends once all output is delivered.
use_job() { echo "await $PPID" >"$here/requests"; }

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

# The job's shell has a screen, and so has each command at a terminal. A screen is a service named screen-*.
# tmux only keeps it. It takes no key and shows no bar, and what scrolls off stays in the user's own terminal.
serve_screen() {
    cat >"$here/$1/settings" <<'END'
set -g status off
set -g prefix None
set -g history-limit 20000
set -g default-terminal screen-256color
set -s escape-time 10
set -as terminal-overrides ',*:smcup@:rmcup@'
END
    exec tmux -D -u -S "$here/$1/socket" -f "$here/$1/settings"
}

# on_screen SCREEN TMUX_ARGUMENT...
on_screen() (
    socket=$here/$1/socket
    shift
    infocmp >/dev/null 2>&1 || export TERM=xterm-256color
    exec tmux -N -u -S "$socket" "$@"
)

is_open() { on_screen "$1" has-session 2>/dev/null; }

# open_screen SCREEN TASK...: runs the task there, with the caller's variables, directory and umask.
open_screen() {
    screen=$1
    shift
    rm -f "$here/$screen.status"
    start_service "$screen" ''
    : >"$here/$screen.begun"
    await_socket "$screen"
    (use_salloc_variables && unset TERM && export -p && echo "umask $(umask)") >"$here/$screen/variables"
    printf %s "${2:-}" >"$here/$screen/line"
    show_notice >"$here/$screen/notice"
    # shellcheck disable=SC2016
    on_screen "$screen" new-session sh -c 'exec env -i "TERM=$TERM" sh "$@"' sh "$here/run" inside_screen "$screen" "$1" \; set-option -s exit-empty on ||
        is_open "$screen" || stop_service "$screen"
}

# inside_screen SCREEN line|login|nested
inside_screen() {
    trap : INT QUIT
    cat "$here/$1/notice"
    (
        # shellcheck disable=SC1090
        . "$here/$1/variables"
        cd "$PWD" 2>/dev/null || :
        case $2 in
        line) exec sh -c "$(cat "${0%/*}/$1/line")" ;;
        nested) run_nested_shell "${0%/*}/$1" ;;
        *) exec "${SHELL:-/bin/bash}" -l ;;
        esac
    )
    echo $? >"$here/$1.status"
    [ "$2" != line ] || on_screen "$1" capture-pane -p -e -J -S - >"$here/$1.output"
}

# run_nested_shell DIRECTORY: the caller's venv, conda environment or modules stay active. bash reads a
# login's files for their functions and aliases, and then gets the caller's variables back.
run_nested_shell() {
    export CONDA_AUTO_ACTIVATE_BASE=false MAMBA_AUTO_ACTIVATE_BASE=false
    case ${SHELL:=/bin/bash} in */bash) ;; *) exec "$SHELL" ;; esac
    cat >"$1/bashrc" <<'END'
. /etc/profile
for _file in ~/.bash_profile ~/.bash_login ~/.profile ~/.bashrc; do [ -r "$_file" ] && { . "$_file"; break; }; done
_path=$PATH PS1=${PS1#"${CONDA_PROMPT_MODIFIER:-}"} _prompt=$PS1
unset CONDA_AUTO_ACTIVATE_BASE MAMBA_AUTO_ACTIVATE_BASE
. "${BASH_SOURCE[0]%/*}/variables" 2>/dev/null
PATH=$(printf %s "$PATH:$_path" | awk -v RS=: '!seen[$0]++ { printf "%s%s", separator, $0; separator = ":" }')
PS1=${VIRTUAL_ENV:+(${VIRTUAL_ENV##*/}) }${CONDA_PROMPT_MODIFIER:-}$_prompt
unset _file _path _prompt
END
    exec "$SHELL" --rcfile "$1/bashrc"
}

# A command's screen that nobody sees, or else the shell's, or else the newest command's.
choose_screen() {
    chosen=''
    # shellcheck disable=SC2045 # This script makes the names.
    for socket in $(ls -t "$here"/screen-*/socket 2>/dev/null); do
        screen=$(basename "${socket%/*}")
        is_open "$screen" || continue
        [ -n "$(on_screen "$screen" list-clients)" ] || [ "$screen" = screen-shell ] || { echo "$screen" && return; }
        [ -n "$chosen" ] && [ "$screen" != screen-shell ] || chosen=$screen
    done
    echo "${chosen:-screen-shell}"
}

# Whether its program still runs, when a terminal has stopped showing it.
has_moved() { is_open "$1" && [ ! -e "$here/$1.status" ]; }

# leave_screen SCREEN LAST_SEEN: tmux clears the screen as it ends. With no status, Slurm has ended the job.
leave_screen() {
    output=$(cat "$here/$1.output" 2>/dev/null) || output=$2
    [ -z "$output" ] || printf '\033[H\033[J%s\033[m\n' "$output"
    exit "$(cat "$here/$1.status" 2>/dev/null || echo 143)"
}

# use_terminal '' login|nested CLIENT: a client that comes again gets the same screen.
# A job that version 0.2.0 began has its own copy of this script, which takes the first argument for a command.
use_terminal() {
    use_job
    screen=$(cat "$here/$3.chose" 2>/dev/null) || screen=$(choose_screen | tee "$here/$3.chose")
    if is_open "$screen"; then
        on_screen "$screen" attach-session -d
    elif [ "$screen" = screen-shell ]; then
        open_screen "$screen" "$2"
    fi
    ! has_moved "$screen" || { echo 'The screen has moved to another terminal.' && exit 0; }
    leave_screen "$screen" ''
}

# use_screen SCREEN LINE: runs the line only once. await_screen passes its status on, and must be there first.
use_screen() {
    if [ ! -e "$here/$1.begun" ]; then
        retry 600 test -e "$here/$1.awaited" || exit 1
        open_screen "$1" line "$2"
    elif is_open "$1"; then
        on_screen "$1" attach-session -d
    fi
    ! has_moved "$1" || echo 'The screen has moved to another terminal. Waiting here for the command to end.'
}

await_screen() {
    use_job
    : >"$here/$1.awaited"
    retry 600 test -e "$here/$1.begun" || fail 'the command was not started, since no terminal came for it'
    seen='' screen=$1
    trap 'leave_screen "$screen" "$seen"' TERM
    until has_stopped "$1"; do
        shown=$(on_screen "$1" capture-pane -p -e -J) && seen=$shown
        timeout --foreground 2 tail --pid "$(cat "$here/$1/pid")" -s 0.1 -f /dev/null
    done 2>/dev/null
    leave_screen "$1" "$seen"
}

# tell_screens TEXT: once, however many clients ask.
tell_screens() {
    [ "$1" != "$(cat "$here/told" 2>/dev/null)" ] || return 0
    printf %s "$1" >"$here/told"
    for socket in "$here"/screen-*/socket; do
        device=$(on_screen "$(basename "${socket%/*}")" display-message -p '#{pane_tty}' 2>/dev/null) || continue
        printf '\a\r\n%s\r\n' "$1" >"$device"
    done
}

run_line() { use_job && show_notice >&2 && use_salloc_variables && exec sh -c "$1"; }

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
    use_salloc_variables
    here=${0%/*}
    variables=$(env | grep -E '^(SLURM_(JOB_|CPUS_|GPUS|MEM_|CONF)|SLURM_TMPDIR|SCRATCH|CUDA_|NCCL_)[A-Z_]*=[-A-Za-z0-9_.,:/^()@]+$' | tr '\n' ' ')
    exec /usr/sbin/sshd -i -f /dev/null -h "$here/host-key" -o "AuthorizedKeysFile=$here/user-key.pub" -o StrictModes=no -o UsePAM=no \
        -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no -o 'Subsystem=sftp internal-sftp' -o "SetEnv=$variables"
}

task=${1:-hold}
[ $# = 0 ] || shift
case $task in
hold) hold ;;
use_terminal) use_terminal "$@" ;;
use_screen) use_screen "$@" ;;
await_screen) await_screen "$@" ;;
inside_screen) inside_screen "$@" ;;
tell_screens) tell_screens "$@" ;;
run_line) run_line "$@" ;;
open_service) open_service "$@" ;;
await_service) await_service "$@" ;;
stop_service) stop_service "$@" ;;
run_sshd) run_sshd ;;
serve_screen-*) serve_screen "${task#serve_}" ;;
serve_jupyter) serve_jupyter ;;
serve_code) serve_code ;;
*) fail "an older \`cluster\` began this job; end it with \`cluster shell --end\`" ;;
esac
