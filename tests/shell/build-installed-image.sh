#!/bin/sh
# build-installed-image.sh DIRECTORY IMAGE BASE: in DIRECTORY/root the system of BASE with the
# packages that every node needs, which saves each host of a scenario from installing them.
installed=$1 base=$3
root=$installed/root
cp -a "$base/root" "$root"
ln -s "$base/mirror" "$installed/mirror"

# With the ids that `cluster up` would choose.
for account in munge:990 slurm:64030; do
    chroot "$root" groupadd --system --gid "${account#*:}" "${account%:*}"
    chroot "$root" useradd --system --uid "${account#*:}" --gid "${account#*:}" \
        --home-dir /nonexistent --shell /usr/sbin/nologin "${account%:*}" 2>/dev/null
done

mount --bind -o ro "$base/mirror" "$root/srv/mirror"
echo 'deb [trusted=yes] file:/srv/mirror ./' >"$installed/sources.list"
# A cloud's nodes also share their homes, and count their traffic.
set --
[ ! -e "$base/packages" ] || set -- nfs-common nfs-kernel-server nftables
install_into "$root" "$installed/sources.list" munge slurm-wlm logrotate tmux age restic rclone "$@"
umount "$root/srv/mirror"
chroot "$root" systemctl --quiet disable munge slurmd slurmctld 2>/dev/null
rm "$root/etc/munge/munge.key"
