#!/bin/sh
# build-vm-image.sh DIRECTORY IMAGE CLOUD_IMAGE KERNEL_PACKAGE: a disk, a kernel and an initrd.
# The packages that most scenarios need are installed here, because that is slow under emulation.
vm=$1 image=$2 cloud=$3 kernel=$4
root=$vm/root
cp -a "$cloud/root" "$root"

cp "$cloud"/mirror/*.deb "$root/var/cache/apt/archives"
mkdir -p "$root/etc/initramfs-tools/conf.d" "$root/etc/initramfs-tools/scripts"
echo MODULES=list >"$root/etc/initramfs-tools/conf.d/small"
mkdir -p "$root/usr/share/initramfs-tools/modules.d"
printf '%s\n' virtio_pci virtio_blk virtio_net ext4 >"$root/usr/share/initramfs-tools/modules.d/vm"
# shellcheck disable=SC2046
install_into "$root" "$image/sources.list" "$kernel" initramfs-tools zstd udev quota cron $(cat "$cloud/packages")
chroot "$root" apt-get clean
chroot "$root" systemctl --quiet disable munge slurmd slurmctld nfs-server nfs-blkmap \
    systemd-timesyncd 2>/dev/null
rm -f "$root/etc/munge/munge.key" "$root/etc/hostname"
# Or each first boot would rebuild caches that are up to date.
touch "$root/etc/.updated" "$root/var/.updated"

cp "$cloud"/mirror/* "$root/srv/mirror"
echo '/dev/vda / ext4 defaults 0 0' >"$root/etc/fstab"
# What differs between machines comes as an archive on the second disk.
printf '#!/bin/sh\ntar -xmf /dev/vdb -C /run && exec sh /run/seed/init\n' >"$root/usr/sbin/seed-init"
chmod +x "$root/usr/sbin/seed-init"

mv "$root"/boot/vmlinuz-* "$vm/kernel"
mv "$root"/boot/initrd.img-* "$vm/initrd"
mke2fs -q -t ext4 -d "$root" "$vm/disk" 5G >/dev/null
rm -rf --one-file-system "$root"
