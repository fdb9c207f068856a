# shellcheck shell=sh
# What `cluster shell` does on the login node, as its user and with their variables.

# The user's program inherits the variables, so those that are set here have names that nobody else uses.

# forget_variables PATTERN: but for those that lead to Slurm's config.
forget_variables() {
    # shellcheck disable=SC2046
    unset SLURM_CLUSTERS $(env | sed -En "/^SLURM_CONF/d; s/^(($1)[A-Za-z0-9_]*)=.*/\1/p")
}

# These would filter the answers.
squeue() (forget_variables SQUEUE_ && command squeue "$@")
sinfo() (forget_variables SINFO_ && command sinfo "$@")
scancel() (forget_variables SCANCEL_ && command scancel "$@")

# show_own_jobs: the comment is the job's request, and comes last.
show_own_jobs() {
    command -v sbatch >/dev/null || { echo 'this host is in no Slurm cluster' >&2 && exit 1; }
    section jobs
    SLURM_TIME_FORMAT=%s squeue --all --me --noheader --name cluster-shell --states PENDING,CONFIGURING,RUNNING --format '%A %k' || exit 1
}

show_own_partitions() { section partitions; sinfo --noheader --format '%P %a %l %G' || exit 1; }

# submit_job SCRIPT OPTION...
submit_job() {
    cluster_script=$1
    shift
    # Inside another job, its variables would pass for the new one's.
    forget_variables "${SLURM_JOB_ID:+SLURM_|SLURMD_|}SBATCH_ARRAY_INX|SBATCH_WAIT"
    section submitted
    printf %s "$cluster_script" |
        sbatch --parsable --job-name cluster-shell --comment "$*" --nodes 1 --no-requeue --export ALL --output /dev/null "$@" 2>&1
}

# show_job ID: prints nothing once Slurm has forgotten it.
show_job() {
    section now; date +%s
    listed=$(SLURM_TIME_FORMAT=%s squeue --all --me --noheader --name cluster-shell --states all --format '%A|%T|%N|%L|%S|%r') || exit 1
    case $listed in *"$1|PENDING"*) section comment && squeue --all --noheader --jobs "$1" --Format admin_comment: ;; esac
    section job; printf '%s\n' "$listed" | grep "^$1|"
}

# await_end ID SECONDS
await_end() { wait_until "$2" has_left_queue "$1" || true; }

has_left_queue() { [ -z "$(squeue --all --noheader --jobs "$1" 2>/dev/null)" ]; }

end_jobs() {
    scancel --quiet "$@" || exit 1
    for job in "$@"; do await_end "$job" 40; done
}

# end_step JOB NAME
end_step() {
    for step in $(squeue --noheader --steps --jobs "$1" --format '%i %j' | sed -n "s/ $2\$//p"); do scancel --quiet "$step"; done
}

# in_job JOB NAME SRUN_OPTION TASK...: runs a task of shell-job.sh there, once the job has put that in place.
in_job() (
    # srun would take them as options. The task gives the job's own back.
    forget_variables 'SLURM_|SRUN_'
    export CLUSTER_SHELL_STEP=1
    # shellcheck disable=SC2016
    ${cluster_launcher:-} srun --quiet --jobid "$1" --job-name "$2" --overlap --nodes 1 --ntasks 1 --mpi none --cpu-bind none ${3:+"$3"} sh -c '
        shift 3
        for _ in $(seq 600); do
            for cluster_run in "/tmp/cluster-shell-$SLURM_JOB_ID".*/run; do
                if [ -O "${cluster_run%/*}" ] && [ ! -L "${cluster_run%/*}" ] && [ -e "$cluster_run" ]; then exec sh "$cluster_run" "$@"; fi
            done
            sleep 0.1
        done
        echo "the job has not made its directory in /tmp" >&2
        exit 1' sh "$@"
)

open_service() { section service; in_job "$@" || exit 1; }
