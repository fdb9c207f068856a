# shellcheck shell=sh disable=SC2154 # health.sh sets $node, $state and $cpus_in_use.
# Jobs that Slurm calls running on this node, though they have no process here. Slurm notices that only
# when slurmd registers, and not in the controller's first seconds, as after a power cut.

# Slurm's own allowance for a job to start.
STARTING_SECONDS=20

# Sets $steps to a list such as ` 12.batch 12.0 `.
find_steps() {
    steps=" $(pgrep -a -U 0 -x slurmstepd | sed -n 's/.*slurmstepd: \[\([^] ]*\).*/\1/p' | tr '\n' ' ')"
}

# list_lost_jobs NODE: after find_steps. Each line has a job, its start, what puts it right, and whether it
# began before this boot. Fails if it can't yet say of every job.
list_lost_jobs() {
    # A site's prolog may take long before a job has a process.
    slurmd=$(systemctl show --property MainPID --value slurmd)
    [ "$slurmd" = 0 ] || ! pgrep -P "$slurmd" >/dev/null || return 1
    running=$(SLURM_TIME_FORMAT=%s timeout 10 squeue --all --noheader --states RUNNING --nodelist "$1" \
        --Format 'JobID: ,StartTime: ,BatchFlag: ,Requeue: ,HetJobOffset: ,BatchHost: ') || return 1
    booted=$(systemctl show --timestamp unix --property UserspaceTimestamp --value)
    settled=$(($(date +%s) - STARTING_SECONDS)) is_unsure=0
    while read -r id start is_batch may_requeue part script_node; do
        case $start in '' | *[!0-9]*) continue ;; esac
        case $steps in *" $id."[!e]*) continue ;; esac
        if [ "$start" -le "${booted#@}" ]; then age=old; else age=new; fi
        [ "$age" = old ] || [ "$start" -lt "$settled" ] || { is_unsure=1 && continue; }
        # An allocation may rest between its steps.
        [ "$is_batch $age" != '0 old' ] || echo "$id $start cancel old"
        # Only one node of a job's first part has the script.
        if [ "$is_batch" = 0 ] || [ "$script_node" != "$1" ]; then continue; fi
        case $part in [1-9]*) continue ;; esac
        if [ "$may_requeue" = 0 ]; then echo "$id $start cancel $age"; else echo "$id $start requeue $age"; fi
    done <<END
$running
END
    return "$is_unsure"
}

# A job must be seen lost in two passes. Then slurmd registers anew, so that Slurm itself checks and
# records a failed node. Where nodes can be powered down, Slurm would first wait for ResumeTimeout.
mend_lost_jobs() {
    [ -n "$state" ] || return 0
    [ "$cpus_in_use" != 0 ] || { : >lost && return 0; }
    find_steps
    # The queue is long to fetch, so it is asked for only after a change.
    [ -s lost ] || [ ! -e checked ] || ! { read -r line <checked && [ "$line" = "$cpus_in_use$steps." ]; } || return 0
    seen=$(cat lost 2>/dev/null)
    if list_lost_jobs "$node" >listed; then echo "$cpus_in_use$steps." >checked; else rm -f checked; fi
    must_register=''
    while read -r id start cure age; do
        passes=$(echo "$seen" | sed -n "s/^$id $start //p")
        echo "$id $start $((passes + 1))" >&4
        if [ "$passes" = 1 ]; then
            must_register="$must_register $id"
        elif [ -n "$passes" ] && [ "$age" = old ]; then
            echo "<4>Job $id was lost when this node went down: $cure"
            if [ "$cure" = requeue ]; then timeout 10 scontrol requeue "$id"; else timeout 10 scancel "$id"; fi
        fi
    done <listed 4>lost
    [ -n "$must_register" ] || return 0
    echo "<4>Restarting slurmd, since these jobs have no process here:$must_register"
    systemctl --no-block try-restart slurmd
}

# show_lost_jobs NODE: for `doctor`.
show_lost_jobs() {
    section lost-jobs
    find_steps
    list_lost_jobs "$1" 2>/dev/null | cut -d' ' -f1
}
