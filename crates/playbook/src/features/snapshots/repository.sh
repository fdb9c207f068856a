# shellcheck shell=sh disable=SC2154,SC2016 # snapshot-settings.sh has the variables. Backquotes are text.
# Begins the repository, and keeps copies of its key beside it.

use_admin_keys() { admin_keys=$(printf '%s\n' "$@"); }

prepare_repository() {
    has_repository=$(noted repository looked)
    if [ ! -s key ]; then
        [ -z "$has_repository" ] ||
            note_failure "$target has earlier snapshots, and $server lacks their key; run \`cluster snapshots restore\` to take them over"
        head -c 32 /dev/urandom | base64 >key.new
        sync key.new
        mv key.new key
    fi
    # So there is never a snapshot whose key only this node has.
    [ -z "$has_repository" ] || return 0
    copy_key_to_store || note_failure "the snapshots' key could not be copied to $target"
    begin_repository
}

copy_key_to_store() {
    copy=plain
    [ -z "$admin_keys" ] || copy=$({ cat key && echo "$admin_keys"; } | sha256sum | cut -c -16).age
    ! grep -qsxF "key $copy" looked || return 0
    if [ -z "$admin_keys" ]; then bytes=$(base64 key); else bytes=$(echo "$admin_keys" | age --recipients-file - key | base64); fi
    echo "$bytes" | base64 -d | ask_store "key $copy"
}

# For `up`, when an admin's key is new. It needs no turn, so it waits for no snapshot.
share_key() {
    cd "$SNAPSHOTS" 2>/dev/null || return 0
    # Only a key that has made a snapshot there is known to be the right one.
    [ -z "$(noted taken)" ] || [ "$(noted stored)" != "$target" ] || copy_key_to_store || exit 1
}

begin_repository() {
    own=$(own_repository)
    if [ "$target" != "$server" ] && [ -n "$own" ]; then
        # A cluster of one host has gained a second. The last file shows that the archive is whole.
        : >whole
        tar -c -C "$own" . -C "$SNAPSHOTS" whole | ask_store import || note_failure "the snapshots could not be moved to $target"
        rm -rf store.moved
        mv store store.moved
        look_at_store
        return
    fi
    ask_store init <key || note_failure "the snapshots' store could not be made on $target"
    rm -f skipped
    [ "$(noted stored)" != "$target" ] || note_down '!lost' "the earlier snapshots are gone from $target, and new ones have begun"
    note_down begun "$began"
    note_down taken
}
