#!/bin/sh
# build-image.sh DIRECTORY SUITE: a bare system in DIRECTORY/root, and in DIRECTORY/mirror the
# packages that the scenarios install on it.
set -eu
image=$1 suite=$2
root=$image/root

set --
if [ "$suite" = noble ]; then
    keyring=/usr/share/keyrings/ubuntu-archive-keyring.gpg
    if [ ! -e "$keyring" ]; then
        mmdebstrap --quiet --variant=extract --include=ubuntu-archive-keyring trixie "$image/keys"
        keyring=$image/keys$keyring
    fi
    set -- --keyring="$keyring" --components=main,universe
elif ! grep -q '^ID=debian' /etc/os-release; then
    set -- --keyring=/usr/share/keyrings/debian-archive-keyring.gpg
fi

# The hooks run while the image can still reach the archive. Their $1 is the root.
# shellcheck disable=SC2016
mmdebstrap --quiet --variant=minbase "$@" \
    --include=apt,systemd,systemd-sysv,dbus,libpam-systemd,openssh-server,sudo,procps \
    --customize-hook='mkdir -p "$1/mirror/partial"' \
    --customize-hook='apt-get -o Dir::Cache::archives="$1/mirror" -o APT::Sandbox::User=root \
        -c "$MMDEBSTRAP_APT_CONFIG" install -qq --download-only munge slurm-wlm logrotate \
        systemd-timesyncd make ufw avahi-daemon fish tcsh libfaketime cloud-init needrestart \
        slapd ldap-utils sssd-ldap libnss-sss libpam-sss cracklib-runtime slurmdbd slurm-wlm-mysql-plugin \
        mariadb-server-core mariadb-client-core ca-certificates curl \
        openmpi-bin python3-mpi4py libpmix-dev iproute2 age unattended-upgrades libpam-slurm-adopt msmtp opensmtpd tmux python3-venv quota \
        restic rclone' \
    --customize-hook='apt-get -o Dir::Cache::archives="$1/mirror" -o APT::Sandbox::User=root \
        -c "$MMDEBSTRAP_APT_CONFIG" install -qq --download-only dma' \
    "$suite" "$root"

mv "$root/mirror" "$image/mirror"
(cd "$image/mirror" && rm -r partial lock && apt-ftparchive packages . >Packages)
mkdir -p "$root/srv/mirror"
mv "$root/etc/apt/sources.list" "$image/sources.list"
echo 'deb [trusted=yes] file:/srv/mirror ./' >"$root/etc/apt/sources.list"

: >"$root/etc/machine-id"
: >"$root/etc/resolv.conf"
rm -f "$root/var/lib/dbus/machine-id"
chroot "$root" useradd --create-home --shell /bin/bash --uid 1000 --password '*' lab
chroot "$root" useradd --create-home --shell /bin/bash --uid 2001 --password '*' alice
echo 'lab ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/lab"
# They would take apt's lock at a random moment.
chroot "$root" systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer logrotate.timer

ssh-keygen -q -t ed25519 -N '' -C testbed -f "$image/key"
for home in /root /home/lab; do
    install -D -m 644 "$image/key.pub" "$root$home/.ssh/authorized_keys"
done
