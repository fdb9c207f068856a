# shellcheck shell=sh
# Keeps jobs off nodes outside the time in which their machines can run, with two of Slurm's reservations.

await_slurmctld() { wait_until 120 is_up || fail "slurmctld does not answer"; }

is_up() { timeout 10 scontrol ping | grep -q 'is UP'; }

# They stay through a reboot, so that no job slips in before this has run again.
forget_windows() {
    [ "$(systemctl is-system-running)" != stopping ] || return 0
    systemctl is-enabled --quiet slurmctld || return 0
    await_slurmctld
    scontrol --oneliner show reservations | sed -n 's/^\(ReservationName=[a-z0-9-]*\.\(not-begun\|over\)\) .*/\1/p' |
        xargs -r -n 1 scontrol delete
}

# keep_window GROUP NODES START END: in seconds since 1970.
keep_window() {
    await_slurmctld
    now=$(date +%s)
    [ "$3" -le "$now" ] || reserve "$1.not-begun" "$2" StartTime=now "EndTime=$(local_time "$3")"
    if [ "$4" -gt "$now" ]; then over=$(local_time "$4"); else over=now; fi
    reserve "$1.over" "$2" "StartTime=$over" Duration=infinite
}

local_time() { date -d "@$1" +%Y-%m-%dT%H:%M:%S; }

reserve() { scontrol create reservation "ReservationName=$1" "Nodes=$2" "$3" "$4" Users=root Flags=MAINT,IGNORE_JOBS; }
