# shellcheck shell=sh disable=SC2154,SC2016 # snapshot-settings.sh has the variables. Backquotes are text.
# Has the store thinned, and reads a part of it back.

WEEK=604800
# About this much is read back each week.
CHECKED_KIB=52428800

look_after_store() {
    look_at_store
    [ -n "$(noted repository looked)" ] || note_failure "the snapshots are gone from $target"
    ask_store thin <key || note_failure "old snapshots could not be deleted on $target"
    look_at_store
    [ -n "$(noted '!damaged')" ] || is_due checked "$WEEK" || return 0
    parts=$(($(noted used looked) / CHECKED_KIB + 1))
    parts=$((parts < 256 ? parts : 256))
    # A damaged part is read again until it is whole.
    part=$(($(noted part | grep . || echo 0) % parts + 1))
    result=0
    /usr/local/sbin/cluster-restic check --quiet --read-data-subset "$part/$parts" 8>&- || result=$?
    # Then restic was killed, as it is when its connection breaks.
    [ "$result" -lt 128 ] || note_failure "the snapshots on $target could not be checked"
    if [ "$result" != 0 ]; then
        note_down '!damaged' "the snapshots on $target can't all be read back"
        note_down thinned "$(date +%s)"
        exit 1
    fi
    note_down '!damaged'
    note_down part "$part"
    note_down checked "$(date +%s)"
}
