#!/bin/sh
# Prints what a run that changes nothing must leave as it is.
places='/etc /var/lib/cluster /var/lib/dpkg/status /var/lib/apt /var/cache/apt /usr/local'
# An overlay numbers a directory anew whenever it leaves the cache.
# shellcheck disable=SC2086
find $places -path '/var/lib/cluster/accounting/*' -prune -o \
    -type d -printf '%p %u %g %m %T@\n' -o -printf '%p %u %g %m %i %s %T@\n' 2>/dev/null |
    sort
systemctl show -p Id,InvocationID,MainPID munge slurmd slurmctld
