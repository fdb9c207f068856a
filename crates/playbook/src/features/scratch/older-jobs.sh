# shellcheck shell=sh disable=SC2154 # job-files.sh sets $link and $node.
# Jobs that began before each job had its own /tmp keep the node's.
#
# Slurm starts each step in the mount namespace at ID/.ns, and fails the step if there is none. For such a
# job, ID is a link to .older/ID, where .ns leads to the node's own namespace.

# find_older_jobs SPOOL: a job in its prolog has yet to make its directory, and would fail if that were there.
find_older_jobs() {
    # No slurmd has run since the boot.
    [ -e /run/slurm/conf ] || pgrep -x slurmstepd >/dev/null || return 0
    if listed=$(list_own_jobs running,suspended,stopped '%A %T %r'); then
        jobs=$(echo "$listed" | awk '$2 != "CONFIGURING" && $3 != "Prolog" { print $1 }')
    else
        jobs=$(find "$1" -maxdepth 1 -type s -name "${node}_*" | sed 's/.*_//; s/\..*//')
    fi
    for job in $jobs; do [ -e "$link/$job" ] || keep_older_job "$job"; done
}

keep_older_job() (
    umask 077
    mkdir -p "$link/.older/$1" && ln -sfn /proc/1/ns/mnt "$link/.older/$1/.ns" && ln -sfn ".older/$1" "$link/$1"
)

# As it starts, slurmd 22.05 empties the directory of a job that is between two steps.
keep_older_jobs_after_start() {
    set -- "$link"/.older/[0-9]*
    [ -d "$1" ] || return 0
    wait_until 10 slurmd_answers
    for job in "$@"; do keep_older_job "${job##*/}"; done
}

slurmd_answers() { timeout 5 scontrol show slurmd >/dev/null 2>&1; }

# Slurm waits two minutes before it runs a requeued job again, which would find its old link in the way.
forget_older_jobs() {
    set -- "$link"/.older/[0-9]*
    [ -d "$1" ] && listed=$(list_own_jobs running,suspended,stopped %A) || return 0
    for job in "$@"; do
        echo "$listed" | grep -qx "${job##*/}" && continue
        [ ! -L "$link/${job##*/}" ] || rm "$link/${job##*/}"
        rm -r "$job"
    done
}
