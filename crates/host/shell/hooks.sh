# shellcheck shell=sh
# A site's hooks. Each has a directory with its script, its name, and a mark once it has succeeded.

HOOKS=/var/lib/cluster-hooks

# use_hook_environment NAME=VALUE...: none has a space.
use_hook_environment() { hook_environment=$*; }

# store_hook ID NAME
store_hook() {
    rm -f "$HOOKS/$1/succeeded"
    write_file "$HOOKS/$1/script" root 700
    printf '%s\n' "$2" >"$HOOKS/$1/name"
}

# run_hook ID SECONDS ARGUMENT...: its output goes to a file, so that neither a lost connection nor
# a daemon that it leaves behind holds anything up.
run_hook() {
    hook=$HOOKS/$1 seconds=$2
    shift 2
    began=$(date +%s) status=0 hidden=''
    write_arguments "$@" >"$hook/arguments"
    # Everyone can read a command line, so a shell gets the arguments from that file.
    shell=$(head -c 200 "$hook/script" | tr -d '\000' |
        sed -En '1s,^#! *((/usr)?/bin/(env +(-S +)?)?(sh|dash|bash)( +-[aeuvxE]+| +-[aeuvxE]*o +pipefail)*) *$,\1,p')
    # The hook's own path holds a digest of them, against which a guess could be tried.
    link=$HOOKS/.running-$$
    ln -sfT "$hook" "$link"
    # shellcheck disable=SC2016,SC2086
    case $#:$shell in
    0:*) set -- "$hook/script" ;;
    *bash*) set -- env "BASH_ENV=$link/arguments" "$link/script" ;;
    *sh*) set -- $shell -c '. "${0%/*}/arguments"; . "$0"' "$link/script" ;;
    *) hide_processes && set -- "$hook/script" "$@" || return 1 ;;
    esac
    # shellcheck disable=SC2086
    env -u LC_ALL HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive $hook_environment \
        setsid --wait timeout --kill-after=5 "$seconds" "$@" \
        </dev/null >"$hook/log" 2>&1 3<&- 9>&- &
    group=$!
    [ -z "$hidden" ] || show_processes_after "$group"
    wait "$group" || status=$?
    rm -f "$hook/arguments" "$link"
    [ -z "$hidden" ] || wait "$watcher" || true
    if [ "$status" = 0 ]; then
        cp /proc/sys/kernel/random/boot_id "$hook/succeeded"
        sync -f "$hook"
        return 0
    fi
    tail -c 20000 "$hook/log" | tail -n 10
    if [ "$(date +%s)" -ge $((began + seconds)) ]; then
        # `timeout` spares children that outlive the script by ignoring its first signal.
        kill -s KILL -- "-$group" 2>/dev/null || true
        printf '\n(stopped at its timeout of %s s; its log is %s)\n' "$seconds" "$hook/log"
    else
        printf '\n(exit status %s; its log is %s)\n' "$status" "$hook/log"
    fi
    return 1
}

# Prints the shell code that sets these arguments.
write_arguments() {
    printf 'unset BASH_ENV; set --'
    for argument in "$@"; do
        printf " '"
        printf %s "$argument" | sed "s/'/'\\\\''/g"
        printf "'"
    done
    echo
}

# Any other program needs them on its command line. Meanwhile, people can look only at their own processes.
hide_processes() {
    ! grep -q '^[^ ]* /proc proc [^ ]*hidepid' /proc/self/mounts || return 0
    mount -o remount,hidepid=1 /proc && hidden=yes && return 0
    echo "this host can't hide the hook's arguments from its users; make the hook a script that begins with #!/bin/sh"
    return 1
}

# show_processes_after PID: even if this script is killed first.
show_processes_after() {
    # shellcheck disable=SC2016
    setsid --wait sh -c 'tail --pid="$0" -s 0.1 -f /dev/null; mount -o remount,hidepid=0 /proc' "$1" </dev/null >/dev/null 2>&1 3<&- 9>&- &
    watcher=$!
}

# Only one that `up` has seen succeed.
run_hook_at_boot() { [ ! -e "$HOOKS/$1/succeeded" ] || run_hook "$@"; }

forget_hooks() { for id in "$@"; do rm -rf "${HOOKS:?}/$id"; done; }

observe_hooks() {
    section hooks
    for hook in "$HOOKS"/*/*; do
        [ -e "$hook/name" ] || continue
        state=tried
        [ ! -e "$hook/succeeded" ] || state=succeeded
        ! grep -qsxFf /proc/sys/kernel/random/boot_id "$hook/succeeded" || state=current
        printf '%s %s %s\n' "${hook#"$HOOKS"/}" "$state" "$(cat "$hook/name")"
    done
}
