#!/bin/sh
# build-vm-image.sh DIRECTORY IMAGE KERNEL_PACKAGE: a disk, a kernel and an initrd, from the bare
# system in IMAGE. Slurm is installed here, because that takes minutes under emulation.
# Run it in a mount namespace of its own.
set -eu
vm=$1 image=$2 kernel=$3
root=$vm/root
cp -a "$image/root" "$root"

mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
for file in /etc/resolv.conf /etc/hosts; do
    touch "$root$file"
    mount --bind "$file" "$root$file"
done
mount --bind "$image/sources.list" "$root/etc/apt/sources.list"
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod +x "$root/usr/sbin/policy-rc.d"
chroot "$root" apt-get update -qq
DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get install -qq --no-install-recommends \
    "$kernel" initramfs-tools zstd udev iproute2 munge slurm-wlm logrotate >/dev/null
chroot "$root" apt-get clean
chroot "$root" systemctl --quiet disable munge slurmd slurmctld 2>/dev/null
umount --lazy "$root/proc" "$root/dev" "$root/etc/resolv.conf" "$root/etc/hosts" \
    "$root/etc/apt/sources.list"
rm -rf "$root/usr/sbin/policy-rc.d" "$root/etc/munge/munge.key" "$root/etc/hostname" \
    "$root"/var/lib/apt/lists/*_*

cp "$image/mirror/Packages" "$image"/mirror/systemd-timesyncd_*.deb "$root/srv/mirror"
echo '/dev/vda / ext4 defaults 0 0' >"$root/etc/fstab"
cat >"$root/etc/systemd/system/address.service" <<'UNIT'
[Unit]
Wants=sys-subsystem-net-devices-eth0.device
After=sys-subsystem-net-devices-eth0.device
Before=network.target

[Service]
Type=oneshot
ExecStart=sh -c 'ip address add $(grep -o "10\\.77[0-9./]*" /proc/cmdline) dev eth0; ip link set eth0 up'

[Install]
WantedBy=multi-user.target
UNIT
chroot "$root" systemctl --quiet enable address.service

cp "$root"/boot/vmlinuz-* "$vm/kernel"
cp "$root"/boot/initrd.img-* "$vm/initrd"
mke2fs -q -t ext4 -d "$root" "$vm/disk" 3G >/dev/null
rm -rf --one-file-system "$root"
