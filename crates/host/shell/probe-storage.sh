# shellcheck shell=sh
# The facts that shares and admins' keys depend on. Changes nothing.

probe_disk() {
    section "disk $1"
    wait_until 20 has_disk "$1" || return 0
    disks_with_serial "$1" | sed 's/^/DEVICE=/'
    device=$(disks_with_serial "$1" | head -n 1)
    blkid -p -o export "$device"
    echo "STATUS=$?"
    begins_with_zeros "$device" && echo ZEROS=yes
    # Of two copies of one file system, the one that is mounted stays in use.
    grep -q "^$device " /proc/self/mounts && return 0
    uuid=$(blkid -p -o value -s UUID "$device") || return 0
    blkid -c /dev/null -o device -t "UUID=$uuid" | sed 's/^/HOLDER=/'
}

probe_mount_point() {
    section "place $1"
    { cut -d: -f6 /etc/passwd; admin_home; } | grep -q "^$1\(/\|$\)" && echo homes
    ! grep -qF " / $1 " /proc/self/mountinfo || echo whole-file-system
    if [ -n "$(our_fstab_line "$1")" ] && is_mounted "$1"; then
        return 0
    elif is_mounted "$1" ||
        grep -v ',x-cluster ' /etc/fstab | grep -q "^[^#[:space:]]*[[:space:]]\+$1/\?[[:space:]]"; then
        echo taken
    elif [ "$(timeout 10 realpath -m "$1")" != "$1" ] || { [ -e "$1" ] && [ ! -d "$1" ]; }; then
        echo no-directory
    else
        ! has_job_steps || echo in-use
        first_file "$1" | sed 's/^/file /'
    fi
}

# probe_admin_keys DIRECTORY [USER]
probe_admin_keys() {
    settings=$(sshd -T)
    section key-files; echo "$settings" | sed -n 's/^authorizedkeysfile //p'
    section allow-lists; echo "$settings" | grep '^allowusers \|^allowgroups '
    section key-command; echo "$settings" | sed -n 's/^authorizedkeyscommand //p'
    section admin-keys; [ -z "${2:-}" ] || cat "$1/$2"
}
