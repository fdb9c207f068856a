#!/bin/sh
# Written by `cluster up`. All that the lab's controller may run here: one order in, and one reply out.
# The work gets a unit of its own, so that a link which drops does not cut a launch short.
echo @READY@
{
    systemd-run --quiet --collect --pipe --wait --description='cluster steward serve' \
        --property=EnvironmentFile=-/etc/default/cluster-steward --property=UMask=0077 \
        --property=RuntimeMaxSec=15min --property=LogLevelMax=notice \
        /usr/local/lib/cluster/cluster steward serve >>/var/log/cluster-steward.log
} 2>&1
