# shellcheck shell=sh
# The cluster's lock. It ends with its holder's connection, or when the holder falls silent.

# hold_lock HOLDER SECONDS
hold_lock() {
    mkdir -p /run/cluster && chmod 700 /run/cluster || exit 1
    exec 9>>/run/cluster/cluster.lock
    if ! flock -w 2 9; then
        section busy; cat /run/cluster/cluster.lock
        return 0
    fi
    echo "$1, since $(date '+%F %T %Z')" >/run/cluster/cluster.lock
    section held
    while [ "$(timeout "$2" head -n 1 <&3 9>&-)" = alive ]; do :; done
}
