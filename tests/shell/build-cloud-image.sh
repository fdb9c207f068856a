#!/bin/sh
# build-cloud-image.sh DIRECTORY IMAGE: in DIRECTORY/root the bare system of IMAGE with what a
# cloud's image adds, and in DIRECTORY/mirror the packages that the scenarios install on it.
cloud=$1 image=$2
root=$cloud/root
cp -a "$image/root" "$root"

install_into "$root" "$image/sources.list" cloud-init e2fsprogs iproute2 libnss-myhostname \
    lsb-release
rm "$root"/var/cache/apt/archives/*.deb
chroot "$root" systemctl --quiet mask docker.service docker.socket containerd.service \
    systemd-networkd-wait-online.service sshd-keygen.service e2scrub_reap.service e2scrub_all.timer
# Any other data source would look for a metadata service.
echo 'datasource_list: [NoCloud]' >"$root/etc/cloud/cloud.cfg.d/99-source.cfg"

set -- munge slurm-wlm logrotate tmux systemd-timesyncd tinyproxy-bin nfs-common nfs-kernel-server \
    emacs-nox docker.io make openmpi-bin python3-mpi4py libpam-slurm-adopt wireguard-tools iputils-ping \
    nftables age restic rclone
echo "$@" >"$cloud/packages"
install_into "$root" "$image/sources.list" --download-only "$@" slapd ldap-utils sssd-ldap \
    libnss-sss libpam-sss cracklib-runtime slurmdbd slurm-wlm-mysql-plugin mariadb-server-core \
    mariadb-client-core wireguard-go
mkdir "$cloud/mirror"
mv "$root"/var/cache/apt/archives/*.deb "$cloud/mirror"
(cd "$cloud/mirror" && apt-ftparchive packages . >Packages)
