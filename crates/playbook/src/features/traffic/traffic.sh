# shellcheck shell=sh
# Counts what a cloud's machine sends, and holds back what the budget has not allowed.

TRAFFIC=/run/cluster-traffic

# count_traffic RULES
count_traffic() {
    stop_counting
    printf '%s\n' "$1" | nft -f -
    # A subnet lies in one zone.
    for near in $(ip -4 route show scope link | awk '$1 ~ /^[0-9]/ && $3 ~ /^e/ { print $1 }'); do
        nft add element inet cluster_traffic near "{ $near }"
    done
    mkdir -p "$TRAFFIC"
    cat /proc/sys/kernel/random/uuid >"$TRAFFIC/counter"
}

stop_counting() {
    rm -rf "$TRAFFIC"
    nft delete table inet cluster_traffic 2>/dev/null || true
}

# show_traffic DIGEST NETWORKS: those to which traffic costs nothing.
show_traffic() {
    [ -e /etc/systemd/system/cluster-traffic.service ] || return 0
    # Another firewall can have flushed the rules.
    nft list set inet cluster_traffic near >/dev/null 2>&1 || systemctl try-restart cluster-traffic
    [ -e "$TRAFFIC/counter" ] || return 0
    if [ -n "$2" ] && [ ! -e "$TRAFFIC/$1" ]; then
        nft "flush set inet cluster_traffic free; add element inet cluster_traffic free { $2 }" && : >"$TRAFFIC/$1"
    fi
    section counter; cat "$TRAFFIC/counter"
    section quotas; nft --json list quotas table inet cluster_traffic
}

# set_limit COUNTER CHANNEL BYTES
set_limit() {
    [ "$(cat "$TRAFFIC/counter")" = "$1" ] || return 0
    nft add quota inet cluster_traffic "$2" "{ over $3 bytes }"
}
