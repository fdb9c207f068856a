#!/bin/sh
# Stands in for a container's udevadm, lsblk and mkfs.ext4, by the name that it is called with.
# `install` puts it in their places. Each device in /srv/disks is named NAME-SERIAL.
set -eu

link_disks() {
    mkdir -p /dev/disk/by-uuid
    for disk in /srv/disks/*; do
        [ -b "$disk" ] || continue
        name=${disk##*/}
        device=/dev/${name%-*}
        [ "$(stat -c %t:%T "$device" 2>&1)" = "$(stat -c %t:%T "$disk")" ] ||
            cp -a --remove-destination "$disk" "$device"
        uuid=$(/usr/sbin/blkid -p -s UUID -o value "$device") || continue
        [ -z "$uuid" ] || ln -sf "$device" "/dev/disk/by-uuid/$uuid"
    done
}

install_all() {
    for program in /usr/bin/udevadm /usr/bin/lsblk /usr/sbin/mkfs.ext4; do
        dpkg-divert --quiet --local --rename --add "$program"
        install "$0" "$program"
    done
    # systemd skips the devices in fstab where /sys is read-only, and has no device unit for fsck
    # to wait for.
    cd /etc/systemd
    mkdir -p system-generators system/sysinit.target.wants
    cat >system-generators/systemd-fstab-generator <<'END'
#!/bin/sh
exec unshare --mount sh -c 'mount -t tmpfs none /sys && exec "$@"' sh \
    /usr/lib/systemd/system-generators/systemd-fstab-generator "$@"
END
    chmod +x system-generators/systemd-fstab-generator
    unit='[Unit]\nDefaultDependencies=no\n%s\n[Service]\nType=oneshot\nExecStart=%s\n'
    # shellcheck disable=SC2059
    {
        printf "$unit" '' true >system/systemd-fsck@.service
        printf "$unit" 'Before=local-fs-pre.target
Wants=local-fs-pre.target' udevadm >system/stand-in-udev.service
    }
    ln -s ../stand-in-udev.service system/sysinit.target.wants
}

case ${0##*/}:$* in
udevadm:*) link_disks ;;
lsblk:*SERIAL*)
    [ ! -w /dev ] || link_disks
    for disk in /srv/disks/*; do
        [ ! -b "$disk" ] || echo "/dev/${disk##*/}" | sed 's/-/ /'
    done
    ;;
lsblk:*MODEL*) "$0" -dnpo NAME,SERIAL | sed 's/ AWS.*/ Amazon EC2 NVMe Instance Storage/; s/ vol.*/ Amazon Elastic Block Store/' ;;
lsblk:*) exec /usr/bin/lsblk.distrib "$@" ;;
mkfs.ext4:*)
    # Zeroes would fill the memory that the disk's sparse file lives in.
    /usr/sbin/mke2fs -t ext4 "$@" -E assume_storage_prezeroed=1
    link_disks
    ;;
*:install) install_all ;;
esac
