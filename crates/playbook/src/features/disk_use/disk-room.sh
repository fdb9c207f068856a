# shellcheck shell=sh
# The room that is kept for Slurm, and the taking back of all that was changed on the disks.
#
#   reserve.ID    a disk's mount point, and how many blocks it had reserved
#   limits.ID     the mount point of a disk that came with quotas, on which we set the limits
#   published.ID  the path of a report in a share

CHANGED_DISKS=/var/lib/cluster-disks
# The name shows that the quotas are ours.
QUOTA_FILE=.cluster-quota

name_for_file() { printf %s "$1" | tr -c 'A-Za-z0-9_.-' +; }

# find_file_system PATH: sets $mount, $system, $device and $options. The mount is that of the whole file system, if there is one.
find_file_system() {
    found=$(timeout -s KILL 5 findmnt -rno MAJ:MIN,TARGET --target "$1") || return 1
    # shellcheck disable=SC2046
    set -- $(findmnt -rn --nofsroot -o MAJ:MIN,FSROOT,TARGET,FSTYPE,SOURCE,OPTIONS | awk -v found="$found" '
        BEGIN { count = split(found, word); number = word[count - 1]; target = word[count] }
        $1 == number && $2 == "/" { line = $0; exit }
        $1 == number && $3 == target { line = $0 }
        END { print line }')
    [ $# = 6 ] && mount=$3 system=$4 device=$5 options=,$6,
}

# remount_with OPTIONS: keeps the other options as they are now, whatever /etc/fstab says.
remount_with() { mount --options-source mtab -o "remount,$1" "$mount"; }

# keep_room_for_slurm PATH...: ext4 has blocks that only root and one other account may use.
keep_room_for_slurm() {
    for path in "$@"; do
        find_file_system "$path" || continue
        note=$CHANGED_DISKS/reserve.$(name_for_file "$mount")
        case $system:$options in ext[34]:,rw,*) ;; *) continue ;; esac
        case $options in *,resuid=*) [ -e "$note" ] || continue ;; esac
        reserved=$(tune2fs -l "$device" | sed -n 's/^Reserved block count: *//p')
        [ -n "$reserved" ] || continue
        mkdir -p "$CHANGED_DISKS"
        [ -e "$note" ] || echo "$mount $reserved" >"$note" || continue
        remount_with "resuid=$(id -u slurm)"
        # A gibibyte, but little of a small disk, and little of the room that people have left.
        wanted=$(stat -f -c '%S %b %a' "$mount" | awk -v reserved="$reserved" '
            function least(a, b) { return a < b ? a : b }
            { printf "%.0f", least(least(2 ^ 30 / $1, $2 / 20), reserved + $3 / 4) }')
        [ "$reserved" -ge "$wanted" ] || tune2fs -r "$wanted" "$device" >/dev/null
    done
}

lift_quotas() {
    for mount in $(findmnt -rno TARGET,OPTIONS | awk -v option="usrjquota=$QUOTA_FILE" 'index($2, option) { print $1 }'); do
        [ -e "$mount/$QUOTA_FILE" ] || continue
        quotaoff -u "$mount"
        remount_with usrjquota=,noquota && rm "$mount/$QUOTA_FILE"
    done
    for note in "$CHANGED_DISKS"/limits.*; do
        [ -e "$note" ] || continue
        read -r mount <"$note"
        list_quotas | awk '{ print $1, 0, 0, 0, 0 }' | setquota -u -b -c "$mount" && rm "$note"
    done
}

# Of $mount, as disk-judge.sh reads it.
list_quotas() { repquota -unpv -O csv "$mount" 2>/dev/null | awk -F , '/^#[0-9]/ { print substr($1, 2), $4, $8, $5, $6, $10 }'; }

free_disks() {
    # Over a reboot, the quotas' file keeps each person's days of grace.
    [ "$(systemctl is-system-running)" != stopping ] || return 0
    lift_quotas
    for note in "$CHANGED_DISKS"/reserve.*; do
        [ -e "$note" ] || continue
        read -r path reserved <"$note"
        find_file_system "$path" && [ "$mount" = "$path" ] && remount_with resuid=0 && tune2fs -r "$reserved" "$device" >/dev/null
        rm "$note"
    done
    for note in "$CHANGED_DISKS"/published.*; do
        [ -e "$note" ] && read -r path <"$note" && rm -f "$path" "$note"
    done
    rm -f /run/cluster-guards/disks
    [ ! -d "$CHANGED_DISKS" ] || rmdir "$CHANGED_DISKS"
}
