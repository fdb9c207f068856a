# shellcheck shell=sh
# Written by `cluster up`; `cluster down` takes it back.
# Tells a person of a disk that is nearly full, and of a limit that they are near.
if [ -t 2 ] && [ -s /run/cluster-disks/warnings ]; then
    awk '$1 == "full" || $3 == ENVIRON["LOGNAME"] { $1 = $2 = ""; $3 = "warning:"; print substr($0, 3) }' /run/cluster-disks/warnings >&2
fi
