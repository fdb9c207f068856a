#!/bin/sh
# The batch job with which `cluster up` proves a node. NODE_GPUS is the node's number of GPUs.
# It shares no directory with the controller, so its exit status says what failed.

file=$(mktemp -p /tmp) && rm "$file" || exit 71
file=$(mktemp -p /dev/shm) && rm "$file" || exit 72
srun true || exit 73
[ "${NODE_GPUS:?}" != 0 ] || exit 0

[ -n "${CUDA_VISIBLE_DEVICES:-}" ] || exit 74
for device in /dev/nvidia[0-9]*; do
    [ -w "$device" ] && nvidia-smi -L | grep -q '^GPU ' && exit 0
done
[ -z "$(find /dev/nvidia[0-9]* -perm -g+w ! -perm -o+w ! -group root)" ] || exit 76
exit 75
