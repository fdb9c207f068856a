# shellcheck shell=sh
# What the steward does to nodes and jobs for the budget's sake.

show_clocks() {
    section clocks
    echo "$(cat /proc/sys/kernel/random/boot_id) $(cut -d. -f1 /proc/uptime) $(date +%s)"
}

# save_lease BOOT UPTIME TIME: its end by the node's own clocks, so that a late delivery does not lengthen it.
save_lease() {
    grep -q ' leased$' /etc/systemd/system/cluster-watchdog.service || fail 'its watchdog takes no lease yet'
    systemctl is-active --quiet cluster-watchdog || fail 'its watchdog does not run'
    echo "$1 $2 $3" >/run/cluster-lease.new
    mv /run/cluster-lease.new /run/cluster-lease
    systemctl stop cluster-deadline.timer 2>/dev/null || true
    # Only for after a reboot. A job can have filled the disk.
    { cp /run/cluster-lease /var/lib/cluster-lease.new && mv /var/lib/cluster-lease.new /var/lib/cluster-lease; } 2>/dev/null || true
}

# Each of the following may meet a job that has just ended.

# update_job JOB SETTING...: Slurm makes the changes in one step.
update_job() {
    job=$1
    shift
    scontrol update "JobId=$job" "$@" || true
}

# replace_hold JOB StartTime=TIME: for a hold of release 0.2.0. The job can't start in between.
replace_hold() { { scontrol update "JobId=$1" "$2" && scontrol release "$1"; } || true; }

# take_job_back JOB MAY_REQUEUE: for one that waits for its nodes. It has not begun, so even `--no-requeue` loses nothing.
take_job_back() {
    [ "$2" = true ] || scontrol update "JobId=$1" Requeue=1 || true
    # Slurm keeps a requeued job from starting for a while, which leaves time to say where it may go.
    scontrol requeue "$1" || true
    [ "$2" = true ] || scontrol update "JobId=$1" Requeue=0 || true
}

# refuse_job JOB TEXT: for `srun` and `salloc`, which can't go back to the queue.
refuse_job() {
    scontrol notify "$1" "$2" || true
    scancel "$1" || true
}
