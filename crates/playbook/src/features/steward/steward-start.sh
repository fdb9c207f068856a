#!/bin/sh
# Written by `cluster up`. cluster-steward resume|suspend NODES: all that Slurm may do as root. The
# work gets a unit of its own, so that it outlives a restart of slurmctld.
case $1 in resume | suspend) ;; *) exit 2 ;; esac
case $2 in '' | -* | *[!][a-z0-9,-]*) exit 2 ;; esac
exec systemd-run --quiet --collect --no-block --description="cluster steward $1" \
    --property=EnvironmentFile=-/etc/default/cluster-steward \
    --property=UMask=0077 --property=StandardOutput=append:/var/log/cluster-steward.log \
    /usr/local/lib/cluster/cluster steward "$1" "$2"
