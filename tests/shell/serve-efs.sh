#!/bin/sh
# serve-efs.sh IMAGE DIRECTORY NAME: becomes an NFSv4.1 server with one empty file system at /.
# Run it in mount, network, process and host name namespaces of its own.
set -eu
image=$1 directory=$2 name=$3
cd "$directory"
mkdir upper work root
mount -t overlay -o "lowerdir=$image/root,upperdir=upper,workdir=work" overlay root
mount -t proc proc root/proc
mount --rbind /dev root/dev
# The server needs file handles, which an overlay lacks.
mke2fs -q -t ext4 data 1G >/dev/null
mkdir -p root/export root/run/ganesha
mount -o loop data root/export
rmdir root/export/lost+found
ln -sf /proc/mounts root/etc/mtab
# Clients take servers of one name for one server.
hostname "$name"
echo "127.0.0.1 $name" >root/etc/hosts

cat >root/etc/ganesha/ganesha.conf <<'CONFIG'
NFS_CORE_PARAM {
    Protocols = 4; Bind_addr = 0.0.0.0; Enable_UDP = false; Enable_NLM = false;
    Enable_RQUOTA = false; Allow_Set_Io_Flusher_Fail = true;
}
NFSv4 { Graceless = true; Minor_Versions = 0, 1; Only_Numeric_Owners = true; }
NFS_KRB5 { Active_krb5 = false; }
EXPORT {
    Export_Id = 1; Path = /export; Pseudo = /; Protocols = 4; Transports = TCP;
    Access_Type = RW; Squash = No_Root_Squash; SecType = sys;
    FSAL { Name = VFS; }
}
CONFIG
exec chroot root ganesha.nfsd -F -L STDERR -f /etc/ganesha/ganesha.conf
