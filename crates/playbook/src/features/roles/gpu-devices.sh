#!/bin/sh
# Written by `cluster up`, and run before slurmd. After a boot, /dev/nvidia* appear only when root first
# uses the driver. A job can't make them, least of all from a container.

timeout -s KILL 60 nvidia-smi -L
nvidia-modprobe -u -c 0 2>/dev/null || modprobe nvidia-uvm
major=$(sed -n 's/^ *\([0-9]*\) nvidia-uvm$/\1/p' /proc/devices)
[ -n "$major" ] || exit 0
[ -e /dev/nvidia-uvm ] || mknod -m 666 /dev/nvidia-uvm c "$major" 0
[ -e /dev/nvidia-uvm-tools ] || mknod -m 666 /dev/nvidia-uvm-tools c "$major" 1
