# shellcheck shell=sh
# Questions to a running Slurm, and the proofs that it works.

unset SLURM_CONF SLURM_CLUSTERS SQUEUE_PARTITION SQUEUE_STATES SQUEUE_USERS SQUEUE_ACCOUNT

# Slurm's own clients would go on trying for many seconds.
require_controller() {
    systemctl is-active --quiet slurmctld && return 0
    section stopped
    exit 0
}

show_nodes() { section nodes; scontrol --all show nodes || exit 1; }

show_jobs() { section jobs; squeue --all --noheader --format '%T|%P|%N' || exit 1; }

resume_nodes() { scontrol update "NodeName=$1" State=RESUME; }

drain_nodes() { scontrol update "NodeName=$1" State=DRAIN 'Reason=cluster: leaving'; }

# cancel_jobs [NODES]: all jobs, or those on the nodes. Waits until they have ended.
cancel_jobs() {
    squeue --all --noheader --format %A ${1:+"--nodelist=$1"} | xargs -r scancel
    # Jobs on a node that is switched off never end.
    wait_until 45 has_no_jobs "${1:-}" || true
}

has_no_jobs() { [ -z "$(squeue --all --noheader ${1:+"--nodelist=$1"})" ]; }

make_credential() { section credential; munge --no-input --ttl 120 || exit 1; }

# check_credential NAME CREDENTIAL: the section is empty if it holds.
check_credential() { section "munge $1"; { printf '%s\n' "$2" | unmunge >/dev/null; } 2>&1; }

# try_jobs NODE PARTITION [NODE PARTITION]...: all at once, as the one ordinary user every host has.
try_jobs() {
    results=$(mktemp -d) || exit 1
    while [ $# -gt 0 ]; do
        timeout 40 setpriv --reuid nobody --regid nogroup --clear-groups \
            srun --job-name cluster-verify --nodelist "$1" --partition "$2" --nodes 1 --time 1 \
            --immediate=5 --chdir / echo job-ran >"$results/$1" 2>&1 &
        shift 2
    done
    wait
    wait_until 10 has_no_test_jobs
    for result in "$results"/*; do
        section "job ${result##*/}"; cat "$result"
    done
    rm -r "$results"
}

has_no_test_jobs() { [ -z "$(squeue --all --noheader --name cluster-verify --user nobody)" ]; }

show_log() { section log; recent_errors "$1"; }

# show_shares PATH...: as this host sees them. A server that is away holds it up for 5 s.
show_shares() {
    for path in "$@"; do
        section "share $path"
        if [ -z "$(our_fstab_line "$path")" ] || is_mounted "$path"; then
            timeout 5 df --block-size=1M --output=size,used "$path" | tail -n +2
        fi
    done
}

show_busy_uids() {
    section processes
    cat /proc/[0-9]*/status 2>/dev/null | awk '/^Name:/ { name = $2 } /^Uid:/ { print $2, name }'
    section job-owners
    ! systemctl is-active --quiet slurmctld || squeue --all --noheader --format %u
}
