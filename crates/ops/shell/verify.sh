# shellcheck shell=sh
# The test jobs of `up`. They run as nobody, the one ordinary user that every host has.

# try_jobs SCRIPT NODE PARTITION GPUS [NODE PARTITION GPUS]...: all at once.
try_jobs() {
    script=$1
    shift
    results=$(mktemp -d) || exit 1
    while [ $# -gt 0 ]; do
        start_jobs "$1" "$2" "$3" &
        shift 3
    done
    wait
    # sbatch has no --immediate, and no job of ours should wait behind a user's.
    wait_until 15 has_no_test_jobs --states PENDING ||
        scancel --quiet --name cluster-verify --user nobody --state PENDING
    wait_until 40 has_no_test_jobs || scancel --quiet --name cluster-verify --user nobody
    for result in "$results"/*; do
        section "${result##*/}"; cat "$result"
        id=$(sed -n 's/^Submitted batch job \([0-9]*\).*/\1/p' "$result")
        [ -z "$id" ] || scontrol show job "$id" | grep -o 'JobState=[A-Z_]*\| ExitCode=[0-9]*\|BatchHost=[^ ]*'
    done
    rm -r "$results"
}

# srun shows that the node reaches the controller's ports, which a batch job does not need.
start_jobs() {
    node=$1 gpus=$3
    set -- --job-name cluster-verify --nodelist "$1" --partition "$2" --nodes 1 --time 1 --chdir /
    as_user nobody 40 srun "$@" --immediate=5 echo job-ran >"$results/srun $node" 2>&1 || return
    [ "$gpus" = 0 ] || set -- "$@" --gres gpu:1
    # The deadline takes it out of the queue if this run is killed.
    printf '%s\n' "$script" | as_user nobody 40 "NODE_GPUS=$gpus" sbatch "$@" --no-requeue \
        --output /dev/null --deadline now+5minutes >"$results/sbatch $node" 2>&1
}

has_no_test_jobs() { [ -z "$(squeue --all --noheader --name cluster-verify --user nobody "$@")" ]; }
