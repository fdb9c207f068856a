#!/bin/sh
# Written by `cluster up`. slurmctld looks only every 30 s whether a job's nodes have come up, and
# when this prolog ends. So it ends as soon as they have. Sixteen jobs can wait in this way.
PATH=/usr/bin:/bin

is_waiting() {
    scontrol show nodes "$SLURM_JOB_NODELIST" | grep -q '^   State=\(ALLOC\|MIX\).*POWER\(ING_UP\|ED_DOWN\)'
}

is_waiting || exit 0
command exec 9>"@STATE@/.waiting-$((SLURM_JOB_ID % 16))" && flock -n 9 || exit 0
looks=0
while [ $((looks += 1)) -lt 2000 ] && is_waiting; do sleep 0.3; done
exit 0
