# shellcheck shell=sh disable=SC2154,SC2016 # snapshot-settings.sh has the variables. Backquotes are text.
# Takes, thins and checks the snapshots. It works in $SNAPSHOTS, where the file `report` is for everyone to read.

WEEK=604800
# About this much is read back each week.
CHECKED_KIB=52428800

# use_sources HOMES OTHERS: each is a list of directories. The first have a home for each person.
use_sources() { home_directories=$1 other_directories=$2; }

use_admin_keys() { admin_keys=$(printf '%s\n' "$@"); }

noted() { sed -n "s/^$1 //p" "${2:-report}" 2>/dev/null || true; }

# note_down KEY [VALUE]: with no value, it takes the line out.
note_down() {
    { grep -v "^$1 " report 2>/dev/null; [ -z "${2:-}" ] || echo "$1 $2"; } >report.new || return
    chmod 644 report.new
    mv report.new report
}

note_failure() { note_down "${failure:-!failed}" "$1"; fail "$1"; }

# is_due KEY SECONDS: the timer's ticks are up to an hour apart.
is_due() {
    age=$(($(date +%s) - $(noted "$1" | grep . || echo 0)))
    [ "$age" -lt 0 ] || [ "$age" -ge $(($2 - ($2 < 3600 ? $2 : 3600))) ]
}

# A snapshot that an admin waits for is not held up by the upkeep.
run_snapshots() {
    enter_snapshots
    is_wanted=false status=0
    [ ! -e wanted ] || { is_wanted=true && rm wanted; }
    if "$is_wanted" || is_due tried "$every" || [ "$(noted stored)" != "$target" ]; then
        (set -e; take_snapshot)
        status=$?
    fi
    # Thinning can make room for the next snapshot. After any other failure, it would only fail too.
    if ! "$is_wanted" && [ -n "$(noted taken)" ] && { [ "$status" = 0 ] || [ -n "$(noted '!full')" ]; } &&
        is_due thinned $((every < 86400 ? every : 86400)); then
        (set -e; failure='!upkeep'; look_after_store; note_down '!upkeep'; note_down thinned "$(date +%s)")
        status=$((status + $?))
    fi
    exit "$status"
}

look_at_store() {
    ask_store look >looked || note_failure "the snapshots' store on $target can't be reached"
    note_down used "$(noted used looked)"
    note_down limit "$(noted limit looked)"
}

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
    while read -r source; do [ -d "$source/$ORIGINAL" ] || mkdir "$source/$ORIGINAL" || true; done <sources
    install -m 644 sources marked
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

is_on_own_disk() {
    [ -d "$1" ] || return 1
    case $(timeout 20 stat -f -c %T "$1") in '' | nfs* | cifs | smb* | lustre) return 1 ;; esac
}

# Lines for the report, about how things are now. Anyone can run it.
describe_sources() {
    [ ! -e "$SNAPSHOTS/restoring" ] || { echo '!paused no snapshot is taken until the homes have been brought back' && return; }
    for directory in $home_directories $other_directories; do
        source=$(realpath -m "$directory")
        # Whoever may not look there can't tell.
        [ -x "$source" ] || { [ ! -e "$source" ] && [ -x "${source%/*}/" ]; } || continue
        if grep -qsxF "$source" "$SNAPSHOTS/marked" && [ ! -d "$source/$ORIGINAL" ]; then
            echo "!paused no snapshot is taken, since $directory has lost its mark, $ORIGINAL, as when its disk is new or not mounted"
        elif ! is_on_own_disk "$source"; then
            case " $other_directories " in *" $directory "*) echo "!incomplete the snapshots lack $directory, which is no directory on a disk of $server" ;; esac
        fi
    done
}

# Writes `sources`. A home can be a link to another disk.
list_sources() {
    for directory in $home_directories $other_directories; do
        ! is_on_own_disk "$directory" || realpath "$directory"
    done >sources.new
    for directory in $home_directories; do
        find -H "$directory" -mindepth 1 -maxdepth 1 -type l -user root -exec realpath -q {} + 2>/dev/null | grep -x '/[A-Za-z0-9/._@+-]\+' |
            while read -r source; do ! is_on_own_disk "$source" || echo "$source"; done
    done | within_sources sources.new false >linked
    sort -u sources.new linked >sources
    [ -s sources ] || note_failure "none of the homes is on a disk of $server"
}

# within_sources FILE true|false: passes on the paths that are, or are not, inside a directory that FILE lists.
within_sources() {
    awk -v list="$1" -v wanted="$2" 'BEGIN { while ((getline source <list) > 0) sources[source "/"] }
        { inside = "false"; for (source in sources) if (index($0, source) == 1) inside = "true" } inside == wanted'
}

# One pattern for each mount that is not of a local disk. People can name those, as with sshfs.
foreign_mounts() {
    perl -ane 'next if $F[2] =~ /^(ext\d|xfs|btrfs|zfs|f2fs|bcachefs|overlay|autofs|fuse\.mergerfs|fuseblk)$/;
        $_ = $F[1]; s/\\(\d{3})/chr oct $1/ge; s/([\\*?\[\]])/\\$1/g; s/[\n\r\t]/[^!-~]/g; s/ /[ ]/g; s/\$/\$\$/g; print "$_\n"' /proc/self/mounts |
        within_sources sources true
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
