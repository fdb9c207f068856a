# shellcheck shell=sh disable=SC2154,SC2016 # snapshot-settings.sh has the variables. Backquotes are text.
# Takes one snapshot. It works in $SNAPSHOTS.

take_snapshot() {
    began=$(date +%s)
    pause=$(describe_sources | sed -n 's/^!paused //p')
    [ -z "$pause" ] || { note_down '!failed'; fail "$pause"; }
    look_at_store
    prepare_repository
    list_sources
    : >skipped.new
    if ! send_snapshot && ! { [ -n "$(noted full looked)" ] && choose_skipped && send_snapshot; }; then
        # Any other failure may soon pass, and is tried again at the next tick.
        [ -n "$(noted full looked)" ] || note_failure 'the last snapshot of the homes failed'
        note_down tried "$began"
        note_down '!full' "the snapshots are out of room on $target, so the last one was not taken"
        note_down '!failed'
        fail "the snapshots are out of room on $target"
    fi
    # Only now is the key known to be the right one.
    copy_key_to_store || note_failure "the snapshots' key could not be copied to $target"
    mv skipped.new skipped
    # A read-only disk takes no mark.
    while read -r source; do ! (umask 022 && mark_original "$source") || echo "$source"; done <sources >marked.new
    chmod 644 marked.new
    mv marked.new marked
    note_down stored "$target"
    note_down taken "$began"
    note_down tried "$began"
    note_down '!failed'
    note_down '!incomplete' "${unreadable:-}"
    note_down '!full' "$(describe_fullness)"
    [ "$began" -le "$(($(noted begun | grep . || echo 0) + 86400))" ] || note_down '!lost'
    [ "$target" != "$server" ] || return 0
    rm -rf store.moved
    # The target had snapshots of its own, so these could not move there.
    [ -z "$(own_repository)" ] || mv store "store.until-$(date +%F-%H%M%S)"
}

describe_fullness() {
    if [ -s skipped ]; then
        echo "the snapshots are out of room on $target, so the last one lacks $(paste -sd ' ' skipped)"
    elif [ "$(noted used looked)" -gt $(($(noted limit looked) * 9 / 10)) ]; then
        echo "the snapshots have used over 90% of their room on $target"
    fi
}

# Leaves out what `skipped.new` lists. Afterwards `looked` says whether the store was full.
send_snapshot() {
    { echo "$left_out_names" && printf '%s\n' "$ORIGINAL" .cluster-restoring '.cluster-get-*' && foreign_mounts && cat skipped.new; } >excluded
    grep -vxFf skipped.new sources >sent || return 1
    set -- --quiet --host cluster --files-from-verbatim sent --exclude-file excluded --exclude-larger-than "${largest_mib}M"
    # At the top of a directory that all may write in, one person's marker would hide everyone's files.
    has_marker CACHEDIR.TAG || set -- "$@" --exclude-caches
    has_marker conda-meta || set -- "$@" --exclude-if-present conda-meta
    # It only serves the progress bar.
    ! restic help backup | grep -q -e --no-scan || set -- "$@" --no-scan
    while read -r path; do set -- "$@" --tag "without=$path"; done <skipped.new
    count=$(noted repository looked)
    ACCESS='write' /usr/local/sbin/cluster-restic backup "$@" 2>complaints 8>&-
    result=$?
    tail -n 20 complaints >&2
    look_at_store
    ! grep -qi 'input/output error' complaints || unreadable="a disk of $server gives errors, so the last snapshot lacks some files"
    # The store may have taken it back after restic had ended. With 3, some files were unreadable, or were deleted meanwhile.
    [ "$(noted repository looked)" -gt "${count:-0}" ] && { [ "$result" = 0 ] || [ "$result" = 3 ]; }
}

has_marker() { sed "s|\$|/$1|" sent | xargs -d '\n' ls -d 2>/dev/null | grep -q .; }

# So that one person's flood costs only that person's snapshots, the homes with the most new data are left out.
choose_skipped() {
    for directory in $home_directories; do realpath -m "$directory"; done >homes
    {
        grep -vxFf homes sources
        grep -xFf homes sources | xargs -rd '\n' -I{} find {} -mindepth 1 -maxdepth 1 -type d | grep -x '[A-Za-z0-9/._@+-]*'
    } | while read -r path; do
        since=$(noted taken)
        ! grep -qsxF "$path" skipped || since=
        echo "$(walk_kept "$path" -type f -newerct "@${since:-0}" -size "-$((largest_mib + 1))M" -printf '%k\n' | awk '{ sum += $1 } END { printf "%.0f", sum }') $path"
    done | sort -n | awk -v room="$(noted room looked)" '(sum += $1) > room * 0.8 { print $2; any = 1 } END { if (!any) print $2 }' >skipped.new
}
