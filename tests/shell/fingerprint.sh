#!/bin/sh
# Prints what a run that changes nothing must leave as it is.
places='/etc /var/lib/cluster /var/lib/dpkg/status /var/lib/apt /var/cache/apt /usr/local'
# An overlay renumbers a directory that has dropped out of the kernel's cache.
# shellcheck disable=SC2086
find $places -printf '%p %u %g %m %s %T@ ' \( -type d -printf '\n' -o -printf '%i\n' \) 2>/dev/null | sort
systemctl show -p Id,InvocationID,MainPID munge slurmd slurmctld
