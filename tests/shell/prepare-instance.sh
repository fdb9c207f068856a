#!/bin/sh
# prepare-instance.sh SEED: makes the system that it runs in look like Ubuntu's image on EC2, before
# its first boot. SEED holds user-data, meta-data and the key of the test bed's own way in.
set -eu
seed=$1
userdel --remove lab 2>/dev/null
rm /etc/sudoers.d/lab /etc/ssh/ssh_host_*
cp "$seed/key.pub" /root/.ssh/authorized_keys
echo ubuntu >/etc/hostname
echo '127.0.0.1 localhost' >/etc/hosts
echo 'deb [trusted=yes] http://192.0.2.1/ ./' >/etc/apt/sources.list

mkdir -p /var/lib/cloud/seed/nocloud
cp "$seed/user-data" "$seed/meta-data" /var/lib/cloud/seed/nocloud
cat >/etc/cloud/cloud.cfg.d/99-instance.cfg <<'CONFIG'
network: { config: disabled }
apt: { preserve_sources_list: true }
growpart: { mode: "off" }
resize_rootfs: false
locale: false
manage_etc_hosts: false
ssh_genkeytypes: [ed25519, ecdsa]
system_info:
  default_user:
    name: ubuntu
    lock_passwd: true
    groups: [adm, sudo]
    sudo: ["ALL=(ALL) NOPASSWD:ALL"]
    shell: /bin/bash
CONFIG
