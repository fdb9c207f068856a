#!/bin/sh
# build-efs-image.sh DIRECTORY IMAGE: in DIRECTORY/root an NFS server that needs no kernel support.
efs=$1 image=$2
cp -a "$image/root" "$efs/root"
install_into "$efs/root" "$image/sources.list" nfs-ganesha nfs-ganesha-vfs
chroot "$efs/root" apt-get clean
