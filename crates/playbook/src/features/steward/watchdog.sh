#!/bin/sh
# Written by `cluster up`. Powering an elastic node off ends its instance.

uptime_seconds() { cut -d. -f1 /proc/uptime; }

# The steward ends an instance within moments of Slurm's word, unless it can't.
UNWANTED_SECONDS=600

# The steward renews it while the budget can pay. Up to its first one, cluster-deadline.timer stands in.
has_lease() {
    lease=$(cat /run/cluster-lease 2>/dev/null || cat /var/lib/cluster-lease 2>/dev/null) || return 0
    # shellcheck disable=SC2086
    set -- $lease '' 0 0
    if [ "$1" = "$(cat /proc/sys/kernel/random/boot_id)" ]; then [ "$(uptime_seconds)" -lt "$2" ]; else [ "$(date +%s)" -lt "$3" ]; fi
}

# watch NODE SECONDS [leased]
watch() {
    [ -n "$3" ] || rm -f /run/cluster-lease /var/lib/cluster-lease
    # That timer starts anew at each boot.
    if [ -z "$3" ] || [ -e /var/lib/cluster-lease ]; then systemctl stop cluster-deadline.timer 2>/dev/null; fi
    heard=$(uptime_seconds) wanted=$(uptime_seconds) grace=$(($2 < UNWANTED_SECONDS ? $2 : UNWANTED_SECONDS))
    while sleep $(($2 < 150 ? $2 / 5 + 1 : 30)); do
        has_lease || end 'its lease has not been renewed'
        now=$(uptime_seconds) shown=''
        if timeout 20 scontrol ping | grep -q 'is UP'; then heard=$now shown=$(timeout 20 scontrol --all show node "$1" 2>&1); fi
        printf '%s\n' "$shown" | grep -q "^   State=[^ ]*POWER\(ED\|ING\)_DOWN\|^Node $1 not found" || wanted=$now
        [ $((now - heard)) -lt "$2" ] || end "slurmctld has not answered for $2 s"
        [ $((now - wanted)) -lt "$grace" ] || end "Slurm has had no use for this node for $grace s"
    done
}

end() {
    echo "$1"
    # A shutdown would wait for shares beyond a dead link, and Slurm must not start the jobs again while they run here.
    if [ -n "${BEYOND_LINK:-}" ] && ! timeout 5 scontrol ping | grep -q 'is UP'; then
        sync &
        sleep 10
        poweroff --force --no-sync
    fi
    systemctl poweroff && exit 0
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
watch) watch "$2" "$3" "${4:-}" ;;
leave) leave "$2" "$3" ;;
esac
