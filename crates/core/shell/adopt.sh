# shellcheck shell=sh
# Takes a Slurm that was set up by other means out of the way.

ADOPTED=/var/backups/cluster-adopted

# move_waiting_jobs PARTITION KEPT...: Slurm would end those whose partition is about to go.
move_waiting_jobs() {
    refuge=$1
    shift
    squeue --all --noheader --states=PENDING --format '%F %P' | sort -u | while read -r job partitions; do
        if echo "$partitions" | tr , '\n' | grep -qvxF "$(printf '%s\n' "$@")"; then
            scontrol show partition "$refuge" >/dev/null ||
                scontrol create "PartitionName=$refuge" Nodes=ALL
            wait_until 20 move_job "$job" "$refuge"
        fi
    done
}

# By the outcome: scontrol also fails for a job that was cancelled, or an array that has begun.
move_job() {
    scontrol update "JobId=$1" "Partition=$2" || true
    ! squeue --all --noheader --states=PENDING --format '%F %P' | grep "^$1 " | grep -qvxF "$1 $2"
}

# copy_slurm_files FROM TO: a guide may have chosen a directory that others use too, such as /var/spool.
copy_slurm_files() {
    mkdir -p "$2"
    for name in assoc_mgr_state assoc_usage clustername dbd.messages fed_mgr_state front_end_state heartbeat job_state \
        last_config_lite last_tres node_state part_state priority_last_decay_ran qos_usage resv_state trigger_state; do
        for file in "$1/$name" "$1/$name.old"; do [ ! -f "$file" ] || cp -a "$file" "$2"; done
    done
    for directory in "$1"/hash.[0-9]; do [ ! -d "$directory" ] || cp -a "$directory" "$2"; done
}

# retire_slurm [OLD_STATE NEW_STATE]: the config goes last, so that until then a run can begin anew.
retire_slurm() {
    require_saveable_state
    copy=$ADOPTED/$(date +%Y%m%dT%H%M%S)
    mkdir -p "$ADOPTED"
    require_room "$ADOPTED" /etc/slurm ${1:+"$1"/hash.[0-9] "$1"/*_state}
    mkdir -m 700 "$copy"
    for path in /etc/slurm /etc/munge /etc/default/slurm* /etc/systemd/system/slurm*; do
        [ ! -e "$path" ] || cp -aH --parents "$path" "$copy"
    done
    # Until the config goes, a failure leaves the old Slurm running.
    trap start_paused_services EXIT
    pause_active slurmctld slurmd
    [ -z "${1:-}" ] || copy_slurm_files "$1" "$copy$1"
    if [ -n "${1:-}" ] && [ -e "$1/job_state" ]; then
        [ ! -e "$2" ] || [ "$1" = "$2" ] || mv -T "$2" "$copy/earlier-state"
        copy_slurm_files "$copy$1" "$2"
        # Slurm refuses the state of a cluster with another name, or of another database.
        rm -f "$2/clustername" "$2"/assoc_* "$2"/qos_usage* "$2"/dbd.messages
        chown -hR slurm: "$2"
    fi
    sync
    trap - EXIT
    stop_service slurmctld
    stop_service slurmd
    rm -rf /etc/default/slurmd /etc/default/slurmctld /etc/systemd/system/slurmd.service \
        /etc/systemd/system/slurmctld.service /etc/systemd/system/slurmd.service.d \
        /etc/systemd/system/slurmctld.service.d
    systemctl daemon-reload
    rm -f /etc/slurm/gres.conf /etc/slurm/cgroup.conf /etc/slurm/slurm.conf
    section copy; echo "$copy"
}
