# shellcheck shell=sh
# Which run is rebooting or upgrading which node. Like the cluster's lock, a claim ends with its holder.
# A run has a directory, with its locked file `.holder` and an empty file for each node.

CLAIMS=/run/cluster/claims

# hold_claim HOLDER SECONDS NODE...
hold_claim() {
    holder=$1 seconds=$2
    shift 2
    install -d -m 700 /run/cluster "$CLAIMS" || exit 1
    exec 8<"$CLAIMS"
    flock 8
    taken=$(show_claims "$@")
    [ -z "$taken" ] || { printf '%s\n' "$taken" && return 0; }
    for claim in "$CLAIMS"/*; do
        [ ! -d "$claim" ] || ! flock -n -s "$claim/.holder" true || rm -r "$claim"
    done
    claim=$(mktemp -d -p "$CLAIMS") || exit 1
    exec 9>"$claim/.holder"
    flock 9 && echo "$holder, since $(date '+%F %T %Z')" >&9 && (cd "$claim" && touch -- "$@") || exit 1
    exec 8<&-
    section held
    while [ "$(next_line "$seconds" <&3 9>&-)" = alive ]; do :; done
    rm -r "$claim"
}

# show_claims NODE...
show_claims() {
    for claim in "$CLAIMS"/*; do
        if [ ! -e "$claim/.holder" ] || flock -n -s "$claim/.holder" true; then continue; fi
        for node in "$@"; do
            [ ! -e "$claim/$node" ] || { section "claim $node" && cat "$claim/.holder"; }
        done
    done
}

# release_claim NODE
release_claim() { rm -f "$CLAIMS"/*/"$1"; }

show_lock_holder() {
    [ ! -e /run/cluster/cluster.lock ] || flock -n -s /run/cluster/cluster.lock true ||
        { section lock-holder && cat /run/cluster/cluster.lock; }
}
