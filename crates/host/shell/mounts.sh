# shellcheck shell=sh
# File systems, mounts and exports.

EXPORTS=/etc/exports.d/cluster.exports
ADMIN_KEYS=/etc/ssh/cluster-keys

# Sets $device to the one disk with that serial.
find_disk() {
    wait_until 90 has_disk "$1" || true
    device=$(disks_with_serial "$1")
    [ -b "$device" ] || {
        echo "there is not exactly one disk with the serial $1" >&2
        return 1
    }
}

# format_disk SERIAL NEW UUID: looks again, since the plan may be old. A new encrypted volume can
# read as noise; any other disk must begin with zeros.
format_disk() {
    find_disk "$1"
    status=0
    blkid -p "$device" >&2 || status=$?
    if [ "$status" != 2 ] || ! { [ "$2" = true ] || begins_with_zeros "$device"; }; then
        echo "$device is not blank, and is left as it is" >&2
        return 1
    fi
    mkfs.ext4 -q -m 0 -E nodiscard -U "$3" "$device"
    udevadm trigger --settle "$device" 2>/dev/null || true
}

# set_fstab_line PATH MARK [LINE]: replaces the line for PATH whose last option is MARK.
set_fstab_line() {
    [ -e /etc/fstab ] || : >/etc/fstab
    before=$(sha256sum </etc/fstab)
    others=$(awk -v path="$1" -v mark=",$2\$" '$1 ~ /^#/ || $2 != path || $4 !~ mark' /etc/fstab)
    use_content "$(printf '%s\n' ${others:+"$others"} ${3:+"$3"} | base64 -w0)"
    edit_file /etc/fstab "${before%% *}"
    [ "$(sha256sum </etc/fstab)" = "$before" ] || mark_reload
}

# Through systemd, as a boot will. A server that was only just made may need a moment.
start_mount() {
    reload_if_due
    began=$(date +%s)
    unit=$(systemd-escape --path --suffix=mount "$1")
    until refusal=$(systemctl start "$unit" 2>&1); do
        if [ "$(date +%s)" -gt $((began + 45)) ]; then
            # One that systemd never tried has nothing in its journal.
            printf '%s\n' "$refusal" >&2
            explain_service "$unit" "$began" >&2
            return 1
        fi
        sleep 3
    done
}

# mount_share SOURCE PATH TYPE OPTIONS
mount_share() {
    old=$(our_fstab_line "$2")
    [ -z "$old" ] || [ "${old%% *}" = "$1" ] || unmount_share "$2"
    ! is_stale "$2" || umount -cil "$2"
    if ! is_mounted "$2"; then
        hidden=$(first_file "$2")
        [ -z "$hidden" ] || {
            echo "a mount on $2 would hide $hidden"
            return 1
        }
        keep_admin_keys "$2"
        mkdir -p "$2"
    fi
    set_fstab_line "$2" x-cluster "$1 $2 $3 $4,x-cluster 0 0"
    start_mount "$2"
    if holds_admin_home "$2" && [ ! -d "$(admin_home)" ]; then
        # Only a node whose root may write there succeeds, and one is enough.
        mkhomedir_helper "$(admin_name)" 2>/dev/null || true
    fi
}

holds_admin_home() { case $(admin_home)/ in "$1"/*) ;; *) return 1 ;; esac; }

# Copies the keys that a mount on PATH is about to hide to where sshd still finds them.
keep_admin_keys() {
    holds_admin_home "$1" || return 0
    if ! sshd -T | grep -q "^authorizedkeysfile .*$ADMIN_KEYS/%u.kept"; then
        echo "sshd does not read /etc/ssh/sshd_config.d first, so a mount on $1 could lock you out"
        return 1
    fi
    # Read as the admin, so that a link can't lead to a file of root's.
    use_content "$(runuser -u "$(admin_name)" -- cat "$(admin_home)/.ssh/authorized_keys" \
        "$(admin_home)/.ssh/authorized_keys2" 2>/dev/null | base64 -w0)"
    write_file "$ADMIN_KEYS/$(admin_name).kept" root 644
}

unmount_share() {
    [ -n "$(our_fstab_line "$1")" ] || return 0
    if grep -qs "^$1 " "$EXPORTS"; then
        sed -i "\\|^$1 |d" "$EXPORTS"
        exportfs -ra || true
    fi
    if ! is_mounted "$1"; then
        :
    elif is_remote "$1"; then
        # Its server may be gone. Whoever still has a file open there keeps it.
        timeout 20 umount -ci "$1" || umount -cil "$1"
    elif ! wait_until 20 umount -c "$1" 2>/dev/null; then
        echo "$1 is in use: end what \`fuser -vm $1\` shows, also on nodes that still mount it"
        return 1
    fi
    set_fstab_line "$1" x-cluster
}

# By `_netdev`, or by the types that systemd takes for network file systems.
is_remote() {
    our_fstab_line "$1" | awk '
        $4 ~ /(^|,)_netdev,/ { found = 1 }
        $3 ~ /^(fuse\.)?(nfs4?|cifs|smb3|smbfs|sshfs|lustre|beegfs|ceph|glusterfs|gfs2?|ocfs2|afs|davfs|pvfs2|orangefs)$/ { found = 1 }
        END { exit !found }'
}

unmount_if_remote() { ! is_remote "$1" || unmount_share "$1"; }

# set_share_root PATH MODE OWNER USUAL_MODE: an empty value leaves that as it is.
set_share_root() {
    mkdir -p "$1"
    if [ -n "$4" ] && is_untouched "$1"; then chmod "$4" "$1"; fi
    [ -z "$3" ] || chown "$3" "$1"
    [ -z "$2" ] || chmod "00$2" "$1"
}

# open_imported_directory PATH MODE: leaves it alone once someone has given it another owner or mode.
open_imported_directory() (
    enter_directory "$1" || exit 0
    [ "$(stat -c '%u %a' .)" != '0 755' ] || chmod "$2" .
)

# Makes what is missing on the way. Follows no link, since anyone may have put one in a share.
enter_directory() {
    if [ "$1" = / ]; then
        cd /
    else
        enter_directory "$(dirname "$1")" || return 1
        [ -e "${1##*/}" ] || mkdir -m 755 "./${1##*/}" || return 1
        cd -P "./${1##*/}" && [ "$(pwd -P)" = "$1" ]
    fi
}
