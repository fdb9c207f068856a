#!/bin/sh
# Written by `cluster up`. Powering an elastic node off ends its instance.

uptime_seconds() { cut -d. -f1 /proc/uptime; }

# watch SECONDS
watch() {
    # It stands in for this from the launch on.
    systemctl stop cluster-deadline.timer 2>/dev/null
    heard=$(uptime_seconds)
    while [ $(($(uptime_seconds) - heard)) -lt "$1" ]; do
        sleep $(($1 < 150 ? $1 / 5 + 1 : 30))
        ! timeout 20 scontrol ping | grep -q 'is UP' || heard=$(uptime_seconds)
    done
    echo "slurmctld has not answered for $1 s"
    systemctl poweroff
}

# leave NODE REASON: a shutdown, as of a spot instance, would make its jobs fail. This requeues them.
leave() {
    [ "$(systemctl is-system-running)" = stopping ] || return 0
    [ -n "$(timeout 5 squeue --all --noheader --nodelist "$1")" ] || return 0
    # A drain keeps its reason.
    drained=$(timeout 5 sinfo --all --noheader --nodes "$1" --states drain --format %E | head -n 1)
    timeout 5 scontrol update "NodeName=$1" State=DOWN "Reason=${drained:-$2}"
    # Or slurmd's last answers would put it back in service.
    timeout 5 scontrol update "NodeName=$1" State=POWER_DOWN_FORCE
}

case $1 in
watch) watch "$2" ;;
leave) leave "$2" "$3" ;;
esac
