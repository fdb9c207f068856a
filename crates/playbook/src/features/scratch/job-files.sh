# shellcheck shell=sh
# Where a compute node keeps jobs' local files.
#
#   PLACE/cluster-scratch/NAME      a person's $SCRATCH, which the task prolog makes
#   PLACE/cluster-scratch/.jobs/ID  a job's /tmp, which Slurm makes and deletes

SCRATCH_PROBLEMS=/run/cluster-guards/scratch

# use_job_files NODE CONTROLLER LINK NAMED USUAL: the place is NAMED, or else USUAL if that exists. Each can be empty.
use_job_files() {
    node=$1 link=$3 named=$4 usual=$5
    # While slurmd is down, the node has no copy of the config.
    export SLURM_CONF_SERVER="$2"
}

# list_own_jobs STATES FORMAT
list_own_jobs() { timeout 5 squeue --all --noheader --nodelist "$node" --states "$1" --format "$2" 2>/dev/null; }

is_local_directory() {
    case $(timeout -s KILL 5 stat -f -c %T "$1" 2>/dev/null) in '' | nfs* | lustre | cifs | smb* | fuse* | ceph | gpfs | autofs) return 1 ;; esac
}

is_roots_directory() { [ "$(stat -c '%u %F' "$1")" = '0 directory' ]; }

# make_scratch_in PLACE: anyone may have made a directory of that name in a place that is open to all.
make_scratch_in() {
    scratch=$1/cluster-scratch
    is_local_directory "$1" || return 1
    [ -e "$scratch" ] || mkdir "$scratch"
    is_roots_directory "$scratch" || return 1
    [ -e "$scratch/.jobs" ] || mkdir "$scratch/.jobs"
    is_roots_directory "$scratch/.jobs" && chmod 1777 "$scratch" &&
        setpriv --reuid nobody --regid nogroup --clear-groups test -x "$scratch"
}

# Sets $scratch, and prints its problem.
choose_scratch() {
    if [ -n "$named" ]; then
        # A disk that failed to mount has left its mount point on the system's disk.
        { mountpoint -q "$named" || ! findmnt --fstab "$named" >/dev/null; } && mkdir -p "$named" && make_scratch_in "$named" && return
        printf '%s\t%s\n' "jobs keep their local files in /var/lib, since $named is no directory on a mounted local disk that all can enter" \
            "mend it there, and run \`sudo systemctl restart slurmd\`"
    elif [ -d "$usual" ] && make_scratch_in "$usual"; then
        return
    fi
    make_scratch_in /var/lib
}

# A slurmstepd may be about to make its directory. With cgroups, one that says `infinity` is always there.
holds_jobs() {
    [ -e "$link" ] || return 1
    [ -n "$(find "$link/" -maxdepth 3 -name .ns -print -quit)" ] || pgrep -ax slurmstepd | grep -qv infinity
}

# Runs while slurmd is down, so no job can begin.
prepare_job_files() {
    mkdir -p "${SCRATCH_PROBLEMS%/*}"
    choose_scratch >"$SCRATCH_PROBLEMS"
    # Debian's and Ubuntu's builds of Slurm add the node's name to the path, and others do not.
    ln -sfn . "$scratch/.jobs/$node"
    [ "$(readlink "$link")" != "$scratch/.jobs" ] || return 0
    if holds_jobs; then
        printf '%s\t%s\n' "jobs keep their local files in the old place until the node is empty, and then in $scratch" \
            "nothing; to hurry it, run \`cluster node drain $node\`" >>"$SCRATCH_PROBLEMS"
    else
        [ -L "$link" ] || rm -rf --one-file-system "$link"
        ln -sfn "$scratch/.jobs" "$link"
    fi
}

move_job_files_when_idle() {
    ! grep -qs 'until the node is empty' "$SCRATCH_PROBLEMS" || holds_jobs || systemctl try-restart --no-block slurmd
}

# Runs when slurmd has stopped, so that a node which leaves keeps only what people have in their $SCRATCH.
clear_job_files() {
    [ -L "$link" ] && ! holds_jobs && cd -P "$link/.." && [ "${PWD##*/}" = cluster-scratch ] || return 0
    find . -mindepth 1 -maxdepth 1 ! -name .jobs -type d -empty -delete
    rm -f "$link" "$SCRATCH_PROBLEMS"
    chmod 755 .
    rm -rf --one-file-system .jobs
    rmdir --ignore-fail-on-non-empty "$PWD"
}
