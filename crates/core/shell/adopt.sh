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

# retire_slurm [OLD_STATE NEW_STATE]: the config goes last, so that until then a run can begin anew.
retire_slurm() {
    stop_service slurmctld
    stop_service slurmd
    copy=$ADOPTED/$(date +%Y%m%dT%H%M%S)
    mkdir -p "$ADOPTED"
    mkdir -m 700 "$copy"
    for path in /etc/slurm /etc/munge /etc/default/slurm* /etc/systemd/system/slurm* ${1:+"$1"}; do
        [ ! -e "$path" ] || cp -aH --parents "$path" "$copy"
    done
    if [ -n "${1:-}" ] && [ -e "$1/job_state" ]; then
        [ ! -e "$2" ] || mv -T "$2" "$copy/earlier-state"
        mkdir -p "${2%/*}"
        cp -aT "$copy$1" "$2"
        # Slurm refuses the state of a cluster with another name, or of another database.
        rm -f "$2/clustername" "$2"/assoc_* "$2"/qos_usage* "$2"/dbd.messages
        chown -hR slurm: "$2"
    fi
    sync
    rm -rf /etc/default/slurmd /etc/default/slurmctld /etc/systemd/system/slurmd.service \
        /etc/systemd/system/slurmctld.service /etc/systemd/system/slurmd.service.d \
        /etc/systemd/system/slurmctld.service.d
    systemctl daemon-reload
    rm -f /etc/slurm/gres.conf /etc/slurm/cgroup.conf /etc/slurm/slurm.conf
    section copy; echo "$copy"
}
