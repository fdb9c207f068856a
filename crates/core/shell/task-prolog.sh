#!/bin/sh
# Written by cluster. Slurm numbers only the cards that it was given, type by type. CUDA numbers
# every card, by default the fastest first. With no cgroup to hide the other cards, this turns
# Slurm's numbers into nvidia-smi's, and has CUDA use those.

cuda_indexes=@CUDA_INDEXES@
site_prolog=@SITE_PROLOG@

case ${CUDA_VISIBLE_DEVICES:-} in
'' | *[!0-9,]*) ;;
*)
    devices=
    for index in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do
        devices=$devices,$(echo "$cuda_indexes," | cut -d, -f$((index + 1)))
    done
    echo "export CUDA_DEVICE_ORDER=PCI_BUS_ID"
    echo "export CUDA_VISIBLE_DEVICES=${devices#,}"
    ;;
esac

[ -z "$site_prolog" ] || exec "$site_prolog"
