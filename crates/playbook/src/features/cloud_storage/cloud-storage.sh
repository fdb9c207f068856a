# shellcheck shell=sh
# What a cloud's machine does for its storage, at each boot and when the config changes.

FSX_REPOSITORY=https://fsx-lustre-client-repo.s3.amazonaws.com/ubuntu
FSX_KEY=https://fsx-lustre-client-repo-public-keys.s3.amazonaws.com/fsx-ubuntu-public-key.asc
# Where scratch is mounted. By the time that it is unmounted, the config may name another path.
SCRATCH_NOTE=/run/cluster-scratch

# grow_volume PATH GIB: the cloud makes a disk larger some moments after it has agreed to.
grow_volume() {
    device=$(findmnt --noheadings --first-only --nofsroot --output SOURCE --mountpoint "$1") || return 0
    wait_until 600 has_bytes "$device" "$(($2 * 1024 * 1024 * 1024))" || fail "$device, for $1, has not grown to $2 GiB"
    case $(findmnt --noheadings --first-only --output FSTYPE --mountpoint "$1") in
    ext*) resize2fs "$device" ;;
    xfs) xfs_growfs "$1" ;;
    btrfs) btrfs filesystem resize max "$1" ;;
    esac
}

has_bytes() { [ "$(blockdev --getsize64 "$1")" -ge "$2" ]; }

# mount_scratch PATH MODEL: the disks keep their files through a reboot, and are blank after a stop.
mount_scratch() {
    path=$1
    ! is_mounted "$path" || return 0
    hidden=$(first_file "$path")
    [ -z "$hidden" ] || fail "a mount on $path would hide $hidden"
    # shellcheck disable=SC2046
    set -- $(lsblk -dnpo NAME,MODEL | awk -v model="$2" 'index($0, model) { print $1 }')
    [ $# -gt 0 ] || fail "this machine has no instance storage for $path"
    mkdir -p "$path"
    # The Deep Learning image mounts them itself.
    elsewhere=$(lsblk -no MOUNTPOINT "$@" 2>/dev/null | grep -m 1 /) || true
    if [ -n "$elsewhere" ]; then
        mkdir -p "$elsewhere/cluster-scratch"
        mount --bind "$elsewhere/cluster-scratch" "$path"
    else
        device=$1
        [ $# = 1 ] || join_disks "$@"
        blkid -p "$device" >/dev/null || mkfs.ext4 -q -m 0 -E nodiscard "$device"
        mount -o noatime,nodev,nosuid "$device" "$path"
    fi
    chmod 1777 "$path"
    printf %s "$path" >"$SCRATCH_NOTE"
}

# Sets $device to a stripe of the disks. One that holds anything else is never overwritten.
join_disks() {
    has mdadm || fail "several disks need mdadm; add it to \`packages\`"
    udevadm settle
    device=$(lsblk -lnpo NAME,TYPE "$1" | awk '$2 == "raid0" { print $1; exit }')
    [ -z "$device" ] || return 0
    device=/dev/md/scratch
    mdadm --assemble "$device" "$@" 2>/dev/null && return 0
    for disk in "$@"; do ! blkid -p "$disk" >/dev/null || fail "$disk holds something else, and is left as it is"; done
    mdadm --create "$device" --run --level 0 --raid-devices $# "$@"
    udevadm settle
}

# Leaves the files to whoever still has one open.
unmount_scratch() {
    [ -e "$SCRATCH_NOTE" ] || return 0
    path=$(cat "$SCRATCH_NOTE")
    ! is_mounted "$path" || umount --lazy "$path"
    rm "$SCRATCH_NOTE"
}

# A client is built for one kernel. The image's own wins, and then a site's own source of packages.
install_lustre_client() {
    kernel=$(uname -r)
    package=lustre-client-modules-$kernel
    ! has_lustre_client || return 0
    if ! apt-cache show "$package" >/dev/null 2>&1; then
        add_fsx_repository
        apt-cache show "$package" >/dev/null 2>&1 ||
            fail "there is no Lustre client for the kernel $kernel; use an \`ami\` with one of these: $(lustre_kernels)"
    fi
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=600 "$package"
    has_lustre_client || fail "$package has brought no mount.lustre, or no module"
}

has_lustre_client() { has mount.lustre && [ -n "$(find "/lib/modules/$kernel" -name 'lustre.ko*' 2>/dev/null)" ]; }

lustre_kernels() { apt-cache pkgnames lustre-client-modules- | sed -n 's/^lustre-client-modules-\([0-9]\)/\1/p' | sort -V | tail -n 4 | xargs; }

add_fsx_repository() {
    # shellcheck disable=SC1091
    . /etc/os-release
    [ "$ID" = ubuntu ] || fail "there is no Lustre client for the kernel $kernel: AWS builds none for $NAME"
    key=/usr/share/keyrings/cluster-fsx.asc list=/etc/apt/sources.list.d/cluster-fsx.list
    # This goes through apt's proxy, where the node has one.
    [ -e "$key" ] || { /usr/lib/apt/apt-helper download-file "$FSX_KEY" "$key.part" && mv "$key.part" "$key"; } ||
        fail "the key of AWS's Lustre packages could not be downloaded"
    echo "deb [signed-by=$key] $FSX_REPOSITORY $VERSION_CODENAME main" >"$list"
    apt-get update -qq --error-on=any -o "Dir::Etc::SourceList=$list" -o Dir::Etc::SourceParts=- -o APT::Get::List-Cleanup=0 ||
        fail "$FSX_REPOSITORY could not be read"
}
