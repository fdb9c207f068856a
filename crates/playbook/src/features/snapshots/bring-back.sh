# shellcheck shell=sh disable=SC2154 # snapshot-settings.sh has the variables.
# Puts the directories of a snapshot back where they were. No file that is there is touched.

STAGE=.cluster-restoring

# No snapshot is taken until the homes are back, since it would be the newest, and empty.
await_homes() {
    mkdir -p "$SNAPSHOTS"
    : >"$SNAPSHOTS/restoring"
    sync "$SNAPSHOTS"
}

# A snapshot that failed for want of the key or the homes no longer tells how things are.
end_awaiting_homes() {
    [ ! -e "$SNAPSHOTS/report" ] || sed -i '/^!failed /d' "$SNAPSHOTS/report"
    rm -f "$SNAPSHOTS/restoring"
}

# show_key_copies CLUSTER: a line for each, and then `end`. It prints nothing if the store has no snapshots.
show_key_copies() {
    copies=$(/usr/local/sbin/cluster-snapshots store keys)
    if [ -z "$copies$(own_repository)" ] && [ -d "/var/lib/cluster-backups/snapshots/$1/repository" ]; then
        # This node stored them for the lost controller, and has taken its place. Its own store has none.
        rm -rf --one-file-system "$SNAPSHOTS/store"
        ln -s /var/lib/cluster-backups/snapshots "$SNAPSHOTS/store"
        copies=$(/usr/local/sbin/cluster-snapshots store keys)
    fi
    section key-copies
    echo "$copies"
}

# Fails unless this node's key opens the snapshots.
show_all_snapshots() {
    section snapshots
    /usr/local/sbin/cluster-restic snapshots --json
}

# A key that was here may be the only one for other snapshots.
save_snapshot_key() {
    [ ! -s key ] || cp key "key.$(sha256sum <key | cut -c -8)"
    write_file "$SNAPSHOTS/key" root 600
}

# begin_directory DIRECTORY: the calls up to place_directory are for it. They do nothing if it needs no restoring.
begin_directory() {
    directory=$1 is_needed=false
    umask 022
    if [ -d "$directory/$ORIGINAL" ]; then
        # A killed run may have left this undone.
        { [ -L "$directory/$STAGE" ] || [ ! -O "$directory/$STAGE" ] || [ ! -d "$directory/$STAGE/is-whole" ]; } || end_stage_of_directory
        section "intact $directory"
        return 0
    fi
    # Anyone else could swap the stage for a link while root writes there. The snapshot's owner and mode come last.
    mkdir -p "$directory"
    chown root "$directory"
    chmod go-w "$directory"
    mkdir -p "$directory/$STAGE"
    { [ -O "$directory/$STAGE" ] && [ ! -L "$directory/$STAGE" ]; } || fail "$directory/$STAGE is in the way; move it elsewhere"
    chmod 700 "$directory/$STAGE"
    is_needed=true
}

# fetch_directory SNAPSHOT OPTION...
fetch_directory() {
    "$is_needed" && [ ! -e "$directory/$STAGE/is-whole" ] || return 0
    /usr/local/sbin/cluster-restic restore --quiet --target "$directory/$STAGE/files" "$@" >&2 8>&-
}

# Each entry appears whole. One whose place is taken goes into a directory `restored-TIME`.
place_directory() {
    "$is_needed" || return 0
    stage=$directory/$STAGE files=$directory/$STAGE/files$directory
    sync -f "$stage"
    [ -d "$files" ] || [ -e "$stage/is-whole" ] || fail "the snapshot has no $directory"
    mkdir -p "$stage/is-whole"
    if [ -d "$files" ]; then
        for entry in "$files"/* "$files"/.[!.]* "$files"/..?*; do
            [ -e "$entry" ] || [ -L "$entry" ] || continue
            place=$directory/${entry##*/}
            # `up` has made it, and nobody has used it.
            [ -L "$place" ] || ! diff -rq --no-dereference /etc/skel "$place" >/dev/null 2>&1 || rm -rf --one-file-system "$place"
            [ -L "$place" ] || rmdir "$place" 2>/dev/null || true
            [ -e "$place" ] || [ -L "$place" ] || mv -T "$entry" "$place"
        done
        chown --reference "$files" "$stage/is-whole"
        chmod --reference "$files" "$stage/is-whole"
        if ! rmdir "$files" 2>/dev/null; then
            aside=$directory/restored-$(date +%Y-%m-%dT%H-%M-%S)
            chmod go-w "$files"
            mv -T "$files" "$aside"
            section "aside $aside"
            ls -A "$aside"
        fi
    fi
    mark_original "$directory"
    sync -f "$directory"
    end_stage_of_directory
    section "restored $directory"
}

# `is-whole` has kept the directory's owner and mode.
end_stage_of_directory() {
    chown --reference "$directory/$STAGE/is-whole" "$directory"
    chmod --reference "$directory/$STAGE/is-whole" "$directory"
    rm -rf --one-file-system "${directory:?}/$STAGE"
}
