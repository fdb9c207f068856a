# shellcheck shell=sh
# Looks at disks and mount points. Changes nothing, and never waits long for a mount that hangs.

disks_with_serial() { lsblk -dnpo NAME,SERIAL | awk -v serial="$1" '$2 "" == serial "" { print $1 }'; }

has_disk() { [ -n "$(disks_with_serial "$1")" ]; }

begins_with_zeros() { cmp -s -n 1048576 "$1" /dev/zero; }

is_mounted() { awk -v path="$1" '$2 == path { found = 1 } END { exit !found }' /proc/self/mounts; }

# Lines of ours have the option x-cluster.
our_fstab_lines() { [ ! -e /etc/fstab ] || awk '$1 !~ /^#/ && $4 ~ /,x-cluster$/' /etc/fstab; }

our_fstab_line() { our_fstab_lines | awk -v path="$1" '$2 == path'; }

# Its server no longer knows the directory that was mounted. This one asks it, for up to 3 s.
is_stale() { timeout -s KILL 3 stat -f "$1" 2>&1 | grep -q Stale; }

has_job_steps() { pgrep -f '^slurmstepd: \[' >/dev/null; }

admin_name() { echo "${SUDO_USER:-root}"; }

admin_home() { getent passwd "$(admin_name)" | cut -d: -f6; }

# The first file that a mount on PATH would hide. Every account comes with dotfiles, so the
# admin's own don't count. On a machine that we launched, nor does what its image put there.
first_file() {
    [ -d "$1" ] || return 0
    if [ -e "/etc/ssh/cluster-keys/$(admin_name)" ]; then
        set -- "$1" -path "$(admin_home)/*" ! -type d ! -cnewer /etc/machine-id -o
    fi
    place=$1
    shift
    find "$place" -xdev -path "$(admin_home)/.*" -prune -o "$@" ! -type d ! -name .cluster-quota ! -name .cluster-usage -print -quit
}

# Whether the directory is as mkdir, mkfs or EFS left it.
is_untouched() {
    [ "$(timeout 10 stat -c '%u %g %a' "$1")" = '0 0 755' ] &&
        [ -z "$(timeout 10 find "$1" -mindepth 1 -maxdepth 1 ! -name lost+found ! -name .cluster-quota ! -name .cluster-usage -print -quit)" ]
}

# with_wrong_access OWNER NEEDED READ_ONLY_FOR PATH...: prints a PATH for each such file in it. root writes
# MariaDB's upgrade_info itself.
with_wrong_access() {
    owner=$1 needed=$2 read_only_for=$3
    shift 3
    find "$@" ! -type l ! -name '*upgrade_info' \
        \( ! -user "$owner" -o ! -perm "-$needed" -o -perm "/$read_only_for+w" \) -printf '%H\n' 2>/dev/null
}
