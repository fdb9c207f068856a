#!/bin/sh
# boot-vm.sh IMAGE DIRECTORY TAP MAC: becomes the VM whose state is in DIRECTORY. There, seed/init
# is its first process, each file in disks is an NVMe disk named after its serial, and monitor is
# QEMU's socket.
set -eu
image=$1 directory=$2 tap=$3 mac=$4
cd "$directory"
[ -e disk ] || qemu-img create -q -f qcow2 -F raw -b "$image/disk" disk
truncate -s 1G decoy
tar -cf seed.tar seed

set --
for disk in decoy disks/*; do
    [ -e "$disk" ] || continue
    serial=${disk#disks/}
    set -- "$@" -device "nvme,id=$serial,drive=$serial,serial=$serial" \
        -drive "if=none,id=$serial,file=$disk,format=raw,discard=unmap,detect-zeroes=unmap"
done
# On a busy machine the kernel's check of its timer can fail, and it then panics. So it does
# when the emulated cmpxchg16b spoils the flags. So only programs get cx16, which Open MPI needs.
# With norandmaps, QEMU finds a program's code again at the address at which it has translated it.
# With a thread for each processor, one can run code that the other has just patched, and panic.
exec qemu-system-x86_64 -accel tcg,thread=single -cpu qemu64 -m 1536 -smp 2 \
    -nodefaults -display none -serial stdio \
    -monitor unix:monitor,server,nowait -kernel "$image/kernel" -initrd "$image/initrd" \
    -append 'root=/dev/vda rw init=/usr/sbin/seed-init console=ttyS0 quiet net.ifnames=0 mitigations=off no_timer_check norandmaps init_on_alloc=0 clearcpuid=cx16' \
    -drive file=disk,if=virtio -drive file=seed.tar,format=raw,if=virtio,readonly=on \
    -netdev "tap,id=lan,ifname=$tap,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=lan,mac=$mac" -device virtio-rng-pci "$@"
