# shellcheck shell=sh
# The cluster's lock. It ends with its holder's connection, or when the holder falls silent.

# hold_lock HOLDER SECONDS
hold_lock() {
    mkdir -p /run/cluster && chmod 700 /run/cluster || exit 1
    exec 9>>/run/cluster/cluster.lock
    # Each heartbeat touches the file. Without one, the holder is dead, and its lock soon ends.
    beat=$(stat -c %y /run/cluster/cluster.lock) give_up_at=$(($(date +%s) + $2 + 10))
    until flock -w 2 9; do
        # That ends by itself, and nobody should have to run a command again for it.
        if [ "$(cat /run/cluster/cluster.lock)" = 'the scheduled backup' ]; then
            section backup
            continue
        fi
        if [ "$(stat -c %y /run/cluster/cluster.lock)" != "$beat" ] ||
            [ "$(date +%s)" -gt "$give_up_at" ]; then
            section busy; cat /run/cluster/cluster.lock
            return 0
        fi
        section silent
    done
    echo "$1, since $(date '+%F %T %Z')" >/run/cluster/cluster.lock
    # A restore that lost its power leaves the munge key there.
    [ ! -e /var/tmp/cluster-backup ] || rm -rf --one-file-system /var/tmp/cluster-backup
    section held
    while [ "$(next_line "$2" <&3 9>&-)" = alive ]; do touch /run/cluster/cluster.lock; done
}

# next_line SECONDS: `head` would also swallow the lines that have come with it.
next_line() {
    # shellcheck disable=SC2016
    timeout "$1" sh -c 'read -r line && echo "$line"'
}
