# shellcheck shell=sh disable=SC2154 # job-files.sh sets $link.
# Deletes from people's $SCRATCH. Each entry there goes whole, since half a data set would go unnoticed.

KEPT_DAYS=30
# In percent of the disk. Below the first, the entries that were used longest ago go until the second is free.
SHORT_OF_ROOM=10 ENOUGH_ROOM=20

tidy_scratch() {
    [ -L "$link" ] && cd -P "$link/.." && [ "${PWD##*/}" = cluster-scratch ] || return 0
    wanted=0
    has_room "$SHORT_OF_ROOM" || wanted=$ENOUGH_ROOM
    [ "$wanted" != 0 ] || [ -z "$(find .jobs/.tidied -mmin -360 2>/dev/null)" ] || return 0
    [ -n "$(find . -mindepth 1 -maxdepth 1 ! -name .jobs -print -quit)" ] && busy=$(list_busy_people) || return 0
    rm -rf --one-file-system .jobs/.deleted
    too_old=$(($(date +%s) - KEPT_DAYS * 86400))
    list_scratch_entries | sort -n | while read -r used_at uid inode; do
        [ "$used_at" -lt "$too_old" ] || ! has_room "$wanted" || break
        delete_scratch_entry "$uid" "$inode"
    done
    touch .jobs/.tidied
}

# has_room PERCENT
has_room() {
    stat -f -c '%a %b %d %c' . | awk -v least="$1" '{ exit $1 * 100 < $2 * least || $3 * 100 < $4 * least }'
}

# The uids of those who have a job on the node.
list_busy_people() { list_own_jobs running,suspended,stopped,configuring,completing %U; }

# Prints when each was last used, whose it is, and its inode. People choose the names, so none is printed.
list_scratch_entries() {
    set -- . -xdev -mindepth 1 -path ./.jobs -prune -o
    for uid in $(echo "$busy" | sort -u); do set -- "$@" ! -path './*/*' -uid "$uid" -prune -o; done
    # Where reading leaves no trace, the start of the person's last job counts as a use of all their entries.
    is_blind=$(findmnt --noheadings --output TARGET --options noatime --target .)
    find "$@" -printf '%d %y %U %i %A@ %C@\n' | awk -v is_blind="$is_blind" '
        function end_entry() { if (inode != "") printf "%.0f %s %s\n", used_at, uid, inode; inode = "" }
        $1 <= 2 { end_entry() }
        $1 == 1 { uid = $3; last_job = is_blind ? $6 : 0 }
        $1 == 2 || ($1 == 1 && $2 != "d") { inode = $4; used_at = last_job }
        # This walk itself reads each directory.
        $2 != "d" && $2 != "l" && $5 > used_at { used_at = $5 }
        $6 > used_at { used_at = $6 }
        END { end_entry() }'
}

# delete_scratch_entry UID INODE: a job of theirs may have begun during the walk.
delete_scratch_entry() {
    busy=$(list_busy_people) && ! echo "$busy" | grep -qx "$1" || return 0
    mkdir -m 700 .jobs/.deleted || return 0
    find . -xdev -maxdepth 2 -path ./.jobs -prune -o -inum "$2" -prune -printf '<5>Deleted %p\n' -execdir mv -t "$PWD/.jobs/.deleted" {} \; -quit
    rm -rf --one-file-system .jobs/.deleted
}
