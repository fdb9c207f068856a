# shellcheck shell=sh disable=SC2034,SC2154 # The files that it needs share its variables.
# Looks at the disks every ten seconds. A place is a directory, of one of these kinds:
#
#   local      the homes or a share, on a disk of this node's
#   published  the same, and other nodes read its part of the report from a file in it
#   other      a share for which another node does that
#   outside    a share that no node serves
#   scratch    a link into the directory with jobs' local files
#   system     only its disk matters
#
# Anyone may read the results: `own` is about this node's places, `report` adds the other nodes', and `warnings`
# is the part of that which people are told.

PUBLISHED=.cluster-usage
places=''

# use_quotas true|false USUAL NAME=QUOTA...: a quota is a number of KiB, `none` or `usual`.
use_quotas() {
    sets_quotas=$1 usual_quota=$2
    shift 2
    own_quotas=$*
}

# add_place KIND PATH QUOTA HOLDS_HOMES
add_place() { places="$places $1:$2:$3:$4"; }

watch_disks() {
    cd /run/cluster-disks || exit 1
    rm -f counting.* refused.* scanned.* wanted.*
    mkdir -p /run/cluster-guards
    [ "$sets_quotas" = true ] || lift_quotas
    look_at_disks
    systemd-notify --ready
    # The first scan of a small disk is done by then.
    pause=1
    while sleep "$pause"; do look_at_disks && pause=10; done
}

look_at_disks() {
    now=$(date +%s) is_scan_wanted=''
    turn=$((now / 43200))
    # Accounts come and go.
    [ $((now / 600)) = "${names_at:-}" ] || { names_at=$((now / 600)) && : >names; }
    : >own.new
    list_disks >disks
    awk '!seen[$1]++ { print $1 }' disks | while read -r mount; do guard_disk; done >problems
    while read -r mount kind path quota holds_homes; do
        [ "$kind" = system ] || look_at_place
    done <disks
    [ -z "$is_scan_wanted" ] || systemctl start --no-block cluster-disk-scan
    mv problems /run/cluster-guards/disks
    share_report
}

# Prints each place of this node's after the mount point of its disk.
list_disks() {
    for place in $places; do
        IFS=: read -r kind path quota holds_homes <<END
$place
END
        case $kind in
        other) continue ;;
        scratch) path=$(readlink "$path") || continue && path=${path%/*} ;;
        system) [ "$sets_quotas" = true ] || continue ;;
        # Otherwise it is only the directory under a share.
        *) [ -z "$(our_fstab_line "$path")" ] || is_mounted "$path" || continue ;;
        esac
        ! find_file_system "$path" || echo "$mount $kind $path $quota $holds_homes"
    done
}

# Sets $used, $free, $files and $free_files. awk does the sums, since a share can claim 8 EiB.
measure_disk() {
    # shellcheck disable=SC2046
    set -- $(timeout -s KILL 5 stat -f -c '%S %b %f %a %c %d' "$1" | awk '{ printf "%.0f %.0f %.0f %.0f", ($2 - $3) * $1 / 1024, $4 * $1 / 1024, $5 - $6, $6 }')
    [ $# = 4 ] && used=$1 free=$2 files=$3 free_files=$4
}

# Renews the limits on $mount. The kernel counts for the whole disk, so the quotas of its places add up.
guard_disk() {
    id=$(name_for_file "$mount")
    read -r path label quota has_own is_place <<PLACES
$(awk -v mount="$mount" -v usual="$usual_quota" '
        $1 != mount || $2 == "system" { next }
        { first = first ? first : $3; label = label (label ? "," : "") ($2 == "scratch" ? "$SCRATCH" : $3); sum += $4; is_place += $3 == mount; has_own += $5 == "true" || $4 + 0 }
        $4 == "none" { usual = "none" }
        END { printf "%s %s %s %d %d", first ? first : mount, label ? label : mount, sum ? sprintf("%.0f", sum) : usual, has_own, is_place }' disks)
PLACES
    if [ "$sets_quotas" = true ] && find_file_system "$mount" && has_quotas && measure_disk "$mount"; then
        : >"enforced.$id"
        [ "$is_place" = 0 ] || path=$mount
        list_quotas | judge_counts "disk$id" 1 "$is_place" 1
        [ ! -s limits ] || said=$(setquota -u -b -c "$mount" <limits 2>&1) ||
            printf '%s\t%s\n' "the quotas for $label could not be renewed: $(printf %s "$said" | head -n 1)" "see \`journalctl --dmesg\` there"
    else
        [ ! -e "enforced.$id" ] || rm "enforced.$id"
    fi
}

look_at_place() {
    id=$(name_for_file "$path") label=$path has_own=0 warns=1
    # It is cleaned by itself, and the warnings of the homes may be about the same disk.
    [ "$kind" != scratch ] || warns=0
    if [ -e "enforced.$(name_for_file "$mount")" ]; then
        [ "$mount" != "$path" ] || return 0
        warns=0
    fi
    measure_disk "$path" || return 0
    if [ "$kind" = outside ]; then want_scan 3600; else want_scan 10; fi
    [ -e "counts.$id" ] || { echo "note $path - the files in $path are still being counted" >>own.new && return; }
    unread=0
    [ ! -e "scanned.$id" ] || read -r _ _ _ unread <"scanned.$id"
    [ "$unread" = 0 ] || echo "note $path - the figures for $path leave out $unread directories, which its server does not let root read" >>own.new
    case $holds_homes:$quota in true:* | *:[0-9]*) has_own=1 ;; esac
    judge_counts "place$id" 0 1 "$warns" <"counts.$id"
}

share_report() {
    cp own.new report.new
    mv own.new own
    for place in $places; do
        path=${place#*:} && path=${path%%:*}
        case $place in
        published:*) publish_report ;;
        # Anyone may write in some shares.
        other:*) timeout -s KILL 5 find "$path/$PUBLISHED" -maxdepth 0 -type f -uid 0 -exec cat {} \; >>report.new 2>/dev/null ;;
        esac
    done
    grep '^full \|^fast \|^near ' report.new >warnings.new
    mv warnings.new warnings
    mv report.new report
}

publish_report() {
    grep -q " published $path " disks && awk -v path="$path" '$2 == path' own >published || return 0
    ! cmp -s published "$path/$PUBLISHED" || return 0
    note=$CHANGED_DISKS/published.$(name_for_file "$path")
    [ -e "$note" ] || { mkdir -p "$CHANGED_DISKS" && echo "$path/$PUBLISHED" >"$note"; }
    # From inside a directory of root's, which nobody else can swap for another.
    staging=$(mktemp -d "$path/$PUBLISHED.XXXXXX") || return 0
    (
        cd "$staging" && [ "$(stat -c %u:%A . | tr S -)" = 0:drwx------ ] || exit
        cp /run/cluster-disks/published new && mv -T new "$path/$PUBLISHED"
        rm -f new
    )
    rmdir "$staging"
}
