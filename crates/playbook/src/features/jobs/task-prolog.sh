#!/bin/sh
# Written by `cluster up`. Slurm runs it as the user before each task, and sets what it prints.

cuda_indexes=@CUDA_INDEXES@
bridges=@BRIDGES@
site_prolog=@SITE_PROLOG@
STRAYS=/run/cluster-strays
JOBS=@JOBS@

# Slurm numbers only the cards that it was given, type by type. CUDA numbers every card, by default
# the fastest first. With no cgroup to hide the other cards, this turns Slurm's numbers into
# nvidia-smi's, and has CUDA use those.
renumber_cards() {
    case ${CUDA_VISIBLE_DEVICES:-} in '' | *[!0-9,]*) return ;; esac
    devices=
    for index in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do
        devices=$devices,$(echo "$cuda_indexes," | cut -d, -f$((index + 1)))
    done
    echo "export CUDA_DEVICE_ORDER=PCI_BUS_ID"
    CUDA_VISIBLE_DEVICES=${devices#,}
    echo "export CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
}

# A bridge such as docker0 has the same address on every node, so a rank that offers it to its
# peers sends them to themselves.
has_bridge() (
    IFS=,
    for prefix in $bridges; do
        for bridge in /sys/class/net/"$prefix"*; do [ ! -e "$bridge" ] || return 0; done
    done
    return 1
)

keep_nccl_off_bridges() {
    [ -n "${NCCL_SOCKET_IFNAME:-}" ] ||
        grep -qs '^NCCL_SOCKET_IFNAME' /etc/nccl.conf "${NCCL_CONF_FILE:-${HOME:-}/.nccl.conf}" ||
        echo "export NCCL_SOCKET_IFNAME=^lo,veth,$bridges"
}

# Open MPI refuses a list to include beside one to exclude, so ours must give way to the user's.
keep_open_mpi_off_bridges() {
    ours=127.0.0.1/8,sppp,$bridges
    [ "${OMPI_MCA_btl_tcp_if_exclude:-$ours}" = "$ours" ] || return
    if [ -n "${OMPI_MCA_btl_tcp_if_include:-}" ] || grep -qs '^[[:space:]]*btl_tcp_if_[ie]' \
        "${HOME:-}/.openmpi/mca-params.conf" /etc/openmpi/openmpi-mca-params.conf; then
        echo "unset OMPI_MCA_btl_tcp_if_exclude"
        return
    fi
    echo "export OMPI_MCA_btl_tcp_if_exclude=$ours"
    # The user may yet give `mpirun --mca btl_tcp_if_include`, and its ranks get no prolog. So it
    # starts each through this. It splits the command at spaces, hence $IFS.
    # shellcheck disable=SC2016
    starter='/bin/sh -c ${OMPI_MCA_btl_tcp_if_include:+unset${IFS}OMPI_MCA_btl_tcp_if_exclude};exec${IFS}"$@" sh'
    [ -n "${OMPI_MCA_orte_fork_agent:-}" ] || echo "export OMPI_MCA_orte_fork_agent=$starter"
    [ -n "${PRTE_MCA_odls_base_exec_agent:-}" ] || echo "export PRTE_MCA_odls_base_exec_agent=$starter"
}

is_batch_script() { grep -qas '^slurmstepd: .*\.batch\]' "/proc/$PPID/cmdline"; }

# Slurm adds what follows `print` to the task's output.
mark_new_run() {
    [ "${SLURM_OPEN_MODE:-a}" = a ] && is_batch_script || return 0
    # A job that a requeued job has submitted inherits that job's count.
    [ "$(timeout 10 squeue --noheader --jobs "$SLURM_JOB_ID" --Format RestartCnt: | head -n 1)" != 0 ] || return 0
    # The last run may have ended in the middle of a line, and Slurm prints no empty one.
    echo "print ..."
    echo "print --- job $SLURM_JOB_ID was requeued; run $((SLURM_RESTART_COUNT + 1)) begins on $SLURMD_NODENAME at $(date '+%F %T') ---"
}

# A step's standard output may be data, so its `srun` is told. A batch job's steps need not repeat it.
tell() {
    if is_batch_script; then
        echo "print $1"
    elif [ -n "${CLUSTER_SHELL_STEP:-}" ]; then
        # That job is a batch job, whose output nobody reads.
        echo "export CLUSTER_SHELL_NOTICE=$1"
    elif [ "${ENVIRONMENT:-}" != BATCH ]; then
        timeout 10 scontrol notify "$SLURM_JOB_ID" "$1" >/dev/null 2>&1
    fi
}

# The node's health check lists the processes that use a card outside any job.
warn_of_strays() {
    cards=$(timeout 10 nvidia-smi -L) || return 0
    while read -r uuid pid mib user name; do
        [ -e "/proc/$pid" ] || continue
        index=$(echo "$cards" | sed -n "s/^GPU \([0-9]*\): .*(UUID: $uuid).*/\1/p")
        case ,$CUDA_VISIBLE_DEVICES, in *,"${index:-none}",*) ;; *) continue ;; esac
        tell "cluster: warning: $user's process $name (pid $pid) is in no job, but has $mib MiB of this job's GPU on $SLURMD_NODENAME"
    done <"$STRAYS"
}

# A job that is submitted from inside another inherits that one's amount of memory, and `srun` refuses two kinds.
keep_own_memory_variable() {
    set -- ${SLURM_MEM_PER_CPU:+CPU} ${SLURM_MEM_PER_NODE:+NODE} ${SLURM_MEM_PER_GPU:+GPU}
    [ $# -gt 1 ] || return 0
    case $(timeout 10 scontrol show job "$SLURM_JOB_ID" 2>/dev/null) in
    *' MemPerTres='*) own=GPU ;;
    *' MinMemoryCPU='*) own=CPU ;;
    *' MinMemoryNode='*) own=NODE ;;
    *) own='' ;;
    esac
    for kind in "$@"; do [ "$kind" = "$own" ] || echo "unset SLURM_MEM_PER_$kind"; done
}

# Only a job's own /tmp belongs to the job's owner, and is deleted with the job.
# shellcheck disable=SC3067 # dash has -O.
offer_job_directory() {
    directory=/tmp/job-$SLURM_JOB_ID
    [ -O /tmp ] && [ -d "$JOBS/$SLURM_JOB_ID" ] || return 0
    # A program that changes its uid, as in a container, must still be able to use /tmp.
    [ -d "$directory" ] || { mkdir -p "$directory" && chmod 1777 /tmp; }
    echo "export SLURM_TMPDIR=$directory"
}

# A value of the site's or the person's own stays. Ours may come from another node.
# shellcheck disable=SC3067
offer_scratch() {
    case ${SCRATCH:-} in '' | */cluster-scratch/*) ;; *) return 0 ;; esac
    [ -L "$JOBS" ] && directory=$(cd -P "$JOBS/.." && pwd) || return 0
    directory=$directory/${SLURM_JOB_USER:-$SLURM_JOB_UID}
    [ -e "$directory" ] || mkdir -m 700 "$directory" 2>/dev/null
    if [ -O "$directory" ] && [ ! -L "$directory" ]; then
        echo "export SCRATCH=$directory"
        # Its time of change is that of the person's last job.
        touch "$directory"
    else
        echo 'unset SCRATCH'
        tell "cluster: warning: this job has no \$SCRATCH, since $directory on $SLURMD_NODENAME could not be made, or is not yours"
    fi
}

keep_own_memory_variable
offer_job_directory
offer_scratch
[ -z "$cuda_indexes" ] || renumber_cards
[ -z "${SLURM_RESTART_COUNT:-}" ] || mark_new_run
[ ! -s "$STRAYS" ] || [ -z "${CUDA_VISIBLE_DEVICES:-}" ] || [ "${SLURM_LOCALID:-0}" != 0 ] || warn_of_strays
if has_bridge; then
    keep_nccl_off_bridges
    [ "${SLURM_JOB_NUM_NODES:-1}" = 1 ] || keep_open_mpi_off_bridges
fi
# It is that of the login that submitted the job. Jupyter, for one, fails if it can't make it.
[ -d "${XDG_RUNTIME_DIR:-/}" ] || echo "unset XDG_RUNTIME_DIR"

[ -z "$site_prolog" ] || exec "$site_prolog"
