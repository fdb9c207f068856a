# shellcheck shell=sh
# What `cluster shell` does on the login node, as its user and with their variables.

# These would filter the answers, or change the job.
# shellcheck disable=SC2046
unset SLURM_CLUSTERS $(env | sed -n 's/^\(S\(QUEUE\|INFO\|CANCEL\)_[A-Z0-9_]*\)=.*/\1/p')

# show_own_jobs: the comment is the job's request, and comes last.
show_own_jobs() {
    command -v squeue >/dev/null || { echo 'this host is in no Slurm cluster' >&2 && exit 1; }
    section jobs
    SLURM_TIME_FORMAT=%s squeue --all --me --noheader --name cluster-shell --states PENDING,CONFIGURING,RUNNING --format '%A %k' || exit 1
}

show_partitions() { section partitions; sinfo --noheader --format '%P %a %l %G' || exit 1; }

# submit_job SCRIPT OPTION...
submit_job() {
    script=$1
    shift
    section submitted
    printf %s "$script" | sbatch --parsable --job-name cluster-shell --comment "$*" --nodes 1 --no-requeue --output /dev/null "$@" 2>&1
}

# show_job ID: prints nothing once Slurm has forgotten it.
show_job() {
    section now; date +%s
    listed=$(SLURM_TIME_FORMAT=%s squeue --all --me --noheader --name cluster-shell --states all --format '%A|%T|%N|%L|%S|%r') || exit 1
    case $listed in *"$1|PENDING"*) section comment && squeue --all --noheader --jobs "$1" --Format admin_comment: ;; esac
    section job; printf '%s\n' "$listed" | grep "^$1|"
}

# await_end ID SECONDS
await_end() { wait_until "$2" has_ended "$1" || true; }

has_ended() { [ -z "$(squeue --all --noheader --jobs "$1" 2>/dev/null)" ]; }

end_jobs() {
    scancel --quiet "$@" || exit 1
    for job in "$@"; do await_end "$job" 40; done
}

# end_step JOB NAME
end_step() { squeue --noheader --steps --jobs "$1" --format '%i %j' | sed -n "s/ $2\$//p" | xargs -r scancel --quiet; }

# in_job JOB NAME SRUN_OPTION TASK...: runs a task of shell-job.sh there, once the job has put that in place.
in_job() {
    job=$1 name=$2 option=$3
    shift 3
    # shellcheck disable=SC2016
    srun --quiet --jobid "$job" --job-name "$name" --overlap --nodes 1 --ntasks 1 --mpi none --cpu-bind none ${option:+"$option"} sh -c '
        for _ in $(seq 600); do
            for run in "/tmp/cluster-shell-$SLURM_JOB_ID".*/run; do
                if [ -O "${run%/*}" ] && [ ! -L "${run%/*}" ] && [ -e "$run" ]; then exec sh "$run" "$@"; fi
            done
            sleep 0.1
        done
        echo "the job has not made its directory in /tmp" >&2
        exit 1' sh "$@"
}

open_service() { section service; in_job "$@" || exit 1; }

# As in_job, but what is printed once the connection has dropped is thrown away, and the step goes on.
in_job_for_good() {
    {
        status=$({ { { in_job "$@" 4>&- 5>&- 6>&-; echo $? >&6; } | tee -p /dev/null >&4; } 2>&1 | tee -p /dev/null >&5; } 6>&1)
    } 4>&1 5>&2
    exit "$status"
}
