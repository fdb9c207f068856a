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
    began=$(date +%s) status=0
    # shellcheck disable=SC2086
    env -u LC_ALL HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive $hook_environment \
        setsid --wait timeout --kill-after=5 "$seconds" "$hook/script" "$@" \
        </dev/null >"$hook/log" 2>&1 3<&- 9>&- &
    group=$!
    wait "$group" || status=$?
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
