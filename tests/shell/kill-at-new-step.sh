#!/bin/sh
# Stands in for the program of its name. The first time that the snapshots' scripts run it with these arguments, it
# lets it finish and then kills them, as a power cut would.
program=/usr/bin/${0##*/} steps=/var/tmp/steps
case $PWD in /var/lib/cluster/snapshots* | /var/lib/cluster-backups/snapshots/*) ;; *) exec "$program" "$@" ;; esac
step=$(echo "$PWD ${0##*/} $*" | sed 's/[0-9a-f]\{16,\}//g; s/key\.[[:alnum:]]\{6\}//; s/[0-9]//g')
# A reader of the store may write no file.
if [ ! -e "$steps" ] || [ "$(ulimit -f)" = 0 ] || grep -qxF "$step" "$steps"; then exec "$program" "$@"; fi
echo "$step" >>"$steps"
"$program" "$@"
if grep -q cluster-snapshots.service /proc/self/cgroup; then
    systemctl kill --signal KILL cluster-snapshots
else
    kill -KILL "$PPID"
fi
