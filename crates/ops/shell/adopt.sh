# shellcheck shell=sh
# Takes a Slurm that was set up by other means out of the way.

ADOPTED=/var/backups/cluster-adopted
# A line for each job that has been moved: its id, its partitions, and the one that it is in now.
MOVED=$ADOPTED/moved-jobs

# move_waiting_jobs PARTITION KEPT...: Slurm would end those whose partition is about to go.
move_waiting_jobs() {
    refuge=$1
    shift
    squeue --all --noheader --states=PENDING --format '%F %P' | sort -u | while read -r job partitions; do
        if echo "$partitions" | tr , '\n' | grep -qvxF "$(printf '%s\n' "$@")"; then
            mkdir -p "$ADOPTED"
            echo "$job $partitions $refuge" >>"$MOVED"
            scontrol show partition "$refuge" >/dev/null ||
                scontrol create "PartitionName=$refuge" Nodes=ALL
            wait_until 20 move_job "$job" "$refuge"
        fi
    done
}

move_jobs_back() {
    [ -e "$MOVED" ] || return 0
    while read -r job partitions refuge; do wait_until 20 move_job "$job" "$partitions"; done <"$MOVED"
    rm "$MOVED"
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

# copy_slurm [STATE]: all that needs room is done while the old Slurm still runs.
copy_slurm() {
    require_saveable_state
    copy=$ADOPTED/$(date +%Y%m%dT%H%M%S)
    mkdir -p "$ADOPTED"
    require_room "$ADOPTED" /etc/slurm ${1:+"$1"/hash.[0-9] "$1"/*_state}
    [ ! -e "$copy" ] || copy=$copy-$$
    mkdir -m 700 "$copy"
    for path in /etc/slurm /etc/munge /etc/default/slurm* /etc/systemd/system/slurm*; do
        [ ! -e "$path" ] || cp -aH --parents "$path" "$copy"
    done
    for unit in munge slurmctld slurmd; do
        ! systemctl is-active --quiet "$unit" || echo "$unit" >>"$copy/active"
        ! systemctl is-enabled --quiet "$unit" 2>/dev/null || echo "$unit" >>"$copy/enabled"
    done
    id -u slurm >"$copy/slurm-uid" 2>/dev/null || rm "$copy/slurm-uid"
    section copy; echo "$copy"
}

# retire_slurm COPY [OLD_STATE NEW_STATE]: the config goes last, so that until then a run can begin anew.
retire_slurm() {
    [ ! -e "$MOVED" ] || cp "$MOVED" "$1"
    stop_service slurmctld
    stop_service slurmd
    [ -z "${2:-}" ] || copy_slurm_files "$2" "$1$2"
    if [ -n "${2:-}" ] && [ -e "$2/job_state" ]; then
        [ ! -e "$3" ] || [ "$2" = "$3" ] || mv -T "$3" "$1/earlier-state"
        copy_slurm_files "$1$2" "$3"
        # Slurm refuses the state of a cluster with another name, or of another database.
        rm -f "$3/clustername" "$3"/assoc_* "$3"/qos_usage* "$3"/dbd.messages
        chown -hR slurm: "$3"
    fi
    sync
    rm -rf /etc/default/slurmd /etc/default/slurmctld /etc/systemd/system/slurmd.service \
        /etc/systemd/system/slurmctld.service /etc/systemd/system/slurmd.service.d \
        /etc/systemd/system/slurmctld.service.d
    systemctl daemon-reload
    rm -f /etc/slurm/gres.conf /etc/slurm/cgroup.conf /etc/slurm/slurm.conf "$MOVED"
}

# reinstate_slurm COPY: undoes any part of retire_slurm. The old state is where it was.
reinstate_slurm() {
    for path in "$1"/etc/slurm "$1"/etc/munge "$1"/etc/default/* "$1"/etc/systemd/system/*; do
        [ ! -e "$path" ] || diff -r "$path" "${path#"$1"}" >/dev/null 2>&1 || cp -aT "$path" "${path#"$1"}"
    done
    # The two accounts may have been renumbered.
    [ ! -d /etc/munge ] || chown -hR munge: /etc/munge
    if [ -e "$1/slurm-uid" ] && [ "$(cat "$1/slurm-uid")" != "$(id -u slurm)" ]; then
        sed -n 's/^\(StateSaveLocation\|SlurmdSpoolDir\)=//Ip' /etc/slurm/slurm.conf |
            xargs -r chown -fhR --from="$(cat "$1/slurm-uid")" slurm || true
    fi
    [ -e "$MOVED" ] || [ ! -e "$1/moved-jobs" ] || cp "$1/moved-jobs" "$MOVED"
    systemctl daemon-reload
    [ ! -e "$1/enabled" ] || xargs systemctl enable --quiet <"$1/enabled"
    [ -e "$1/active" ] || return 0
    # slurmctld ends the jobs whose partition it does not find as it starts.
    [ ! -e "$MOVED" ] || read -r _ _ refuge <"$MOVED"
    if [ -n "${refuge:-}" ] && ! grep -qi "PartitionName=$refuge\\( \\|$\\)" /etc/slurm/slurm.conf; then
        printf '\nPartitionName=%s Nodes=ALL\n' "$refuge" >>/etc/slurm/slurm.conf
    fi
    xargs systemctl restart <"$1/active"
    grep -q slurmctld "$1/active" || return 0
    wait_until 60 is_slurmctld_up
    move_jobs_back
    cmp -s "$1/etc/slurm/slurm.conf" /etc/slurm/slurm.conf && return 0
    cat "$1/etc/slurm/slurm.conf" >/etc/slurm/slurm.conf
    systemctl restart slurmctld
    wait_until 60 is_slurmctld_up
}

is_slurmctld_up() { timeout 10 scontrol ping | grep -q 'is UP'; }
