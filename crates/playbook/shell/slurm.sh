# shellcheck shell=sh
# Questions to a running Slurm, and the proofs that it works.

# An admin's own settings would filter or reshape the answers.
# shellcheck disable=SC2046
unset SLURM_CONF SLURM_CLUSTERS $(env | sed -n 's/^\(S\(QUEUE\|INFO\|CONTROL\)_[A-Z0-9_]*\)=.*/\1/p')

# Slurm's own clients would go on trying for many seconds.
require_controller() {
    systemctl is-active --quiet slurmctld && return 0
    [ -e "$STATE/overview.json" ] && timeout 5 scontrol ping | grep -q ' is UP' && return 0
    section stopped
    exit 0
}

require_node() { systemctl is-active --quiet slurmd || exit 0; }

show_nodes() { section nodes; SLURM_TIME_FORMAT=%s scontrol --all --details show nodes || exit 1; }

# Each job is a section, and its one free text comes last.
show_jobs() {
    # Or the list of an array's waiting tasks would be cut short.
    SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=%s SQUEUE_FORMAT="${SECTION_MARK}job %T|%P|%N|%i|%u|%M|%L|%S|%Q|%n|%r" \
        squeue --all --noheader || exit 1
}

show_gpu_requests() {
    section gpu-requests
    SLURM_BITSTR_LEN=0 squeue --all --noheader --states PENDING \
        --Format 'JobArrayID:|,tres-per-job:|,tres-per-node:|,tres-per-socket:|,tres-per-task:'
}

show_spending_summary() { [ ! -e /run/cluster-spending.json ] || { section spending && cat /run/cluster-spending.json; }; }

show_reservations() { section reservations; SLURM_TIME_FORMAT=%s scontrol --oneliner show reservations; }

# describe_jobs SQUEUE_OPTION...: scontrol prints names, comments and paths as they are, line ends
# too, so a list of jobs can't be told apart. It is asked about one at a time, and each time that it
# prints begins a section, which shows where the job's name has ended.
describe_jobs() {
    listed=$(squeue --all --noheader --format '%A %i %u' "$@") || exit 1
    [ -n "$listed" ] || return 0
    section owners; printf '%s\n' "$listed"
    printf '%s\n' "$listed" | while read -r id task _; do
        # The id of an array's last task also means all of them.
        case $task in *_[0-9]*) ;; *) task=$id ;; esac
        printf 'show hostnames %sdetails-%s\nshow job %s\n' "$SECTION_MARK" "$id" "$task"
    done | SLURM_TIME_FORMAT=$SECTION_MARK%s scontrol --all --details 2>/dev/null || true
}

# RESUME would cut a power-down short, and mark a node that is off as not responding, which keeps
# jobs from it after slurmctld's next start.
resume_nodes() {
    shown=$(scontrol --all show nodes "$1") || return 1
    printf '%s\n' "$shown" | awk '
        /^NodeName=/ { name = substr($1, 10) }
        /^   State=/ { to = $1 ~ /POWER(ED|ING)_DOWN/ ? "IDLE" : "RESUME"; names[to] = names[to] "," name }
        END { for (to in names) print "NodeName=" substr(names[to], 2), "State=" to }
    ' | xargs -r -L 1 scontrol update && return 0
    # Slurm reports an error for a node that has not registered since its start, and resumes it all the same.
    shown=$(scontrol --all show nodes "$1") && ! printf '%s\n' "$shown" | grep -q '^   State=\(DOWN\|[^ ]*+DRAIN\)'
}

# drain_nodes NODES REASON
drain_nodes() { scontrol update "NodeName=$1" State=DRAIN "Reason=$2"; }

# set_nodes_down NODES REASON: their jobs go back to the queue.
set_nodes_down() { scontrol update "NodeName=$1" State=DOWN "Reason=$2"; }

power_down() { scontrol update "NodeName=$1" State=POWER_DOWN_FORCE; }

power_down_when_idle() { scontrol update "NodeName=$1" State=POWER_DOWN; }

# Only in slurmctld's memory, so its next start opens them again if they stay after all.
close_partitions() {
    mkdir -p "$STATE/restart"
    : >"$STATE/restart/slurmctld"
    for partition in "$@"; do
        ! scontrol show partition "$partition" >/dev/null || scontrol update "PartitionName=$partition" State=INACTIVE
    done
}

gpu_nodes() { sinfo --all --noheader --format '%N %G' | awk '$2 ~ /gpu/ { print $1 }' | paste -sd,; }

describe_jobs_on_gpu_nodes() {
    nodes=$(gpu_nodes)
    [ -z "$nodes" ] || describe_jobs --nodelist "$nodes"
}

# A moment later, so that this script's end still gets through.
reboot_host() {
    require_saveable_state
    systemctl reset-failed cluster-reboot 2>/dev/null || true
    systemctl stop cluster-reboot.timer 2>/dev/null || true
    systemd-run --quiet --unit cluster-reboot --property StandardError=truncate:/run/cluster-reboot.log \
        --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot
}

show_time() { section now; date +%s; }

# show_interactive_jobs HOSTNAME: those that would end with an `srun` or `salloc` on that host.
show_interactive_jobs() {
    section interactive
    squeue --all --noheader --states RUNNING --Format JobID:20,BatchFlag:4,AllocNodes:255 |
        awk -v host="$1" '{ sub(/\..*/, "", $3) } $2 == 0 && $3 == host { print $1 }'
}

# Runs the node's own checks at once, with a fresh list of held updates.
check_health() {
    [ -e /etc/systemd/system/cluster-health.service ] || return 0
    # Whoever can open a file there can hold its lock.
    [ -d /run/cluster-health ] || mkdir -m 700 /run/cluster-health
    [ ! -x /usr/local/sbin/cluster-held-updates ] || /usr/local/sbin/cluster-held-updates >/run/cluster-health/updates
    # The first start may only join a pass that began earlier.
    systemctl start cluster-health && systemctl start cluster-health
    section problem; cat /run/cluster-health/problem 2>/dev/null || true
}

show_boot() {
    section boot; cat /proc/sys/kernel/random/boot_id
    # A shutdown that has begun can also make that unit fail.
    ! systemctl is-failed --quiet cluster-reboot || [ "$(systemctl is-system-running)" = stopping ] ||
        { section reboot-refused && cat /run/cluster-reboot.log; }
}

restart_slurmd() { systemctl try-restart slurmd; }

await_service() { wait_until 300 systemctl is-active --quiet "$1"; }

cancel_jobs() {
    squeue --all --noheader --format %A | xargs -r scancel
    # Jobs on a node that is switched off never end.
    wait_until 45 has_no_jobs || true
}

# hold_jobs_of UID...: their owners may release them. src/slurm/waits.rs knows the comment.
hold_jobs_of() {
    section held
    squeue --all --noheader --states PENDING --format '%U %F' | sort -u | while read -r uid job; do
        case " $* " in *" $uid "*) ;; *) continue ;; esac
        [ "$(squeue --all --noheader --jobs "$job" --states PENDING --format %Q | sort -u)" != 0 ] || continue
        ! scontrol uhold "$job" || echo "$job"
        scontrol update "JobId=$job" 'AdminComment=uid: it belongs to several people' || true
    done
}

# One may have ended meanwhile.
cancel_some() { scancel --quiet "$@" || true; }

# The node must still be there to report their end.
cancel_and_wait() {
    cancel_some "$@"
    wait_until 45 has_no_jobs --jobs "$(echo "$@" | tr ' ' ,)" || true
}

has_no_jobs() { [ -z "$(squeue --all --noheader "$@")" ]; }

make_credential() { section credential; munge --no-input --ttl 120 || exit 1; }

# check_credential NAME CREDENTIAL: the section is empty if it holds.
check_credential() { section "munge $1"; { printf '%s\n' "$2" | unmunge >/dev/null; } 2>&1; }

require_credential() { printf '%s\n' "$1" | unmunge >/dev/null || exit 1; }

# as_user NAME SECONDS COMMAND...: with none of root's environment.
as_user() {
    user=$1 seconds=$2
    shift 2
    timeout -k 2 "$seconds" setpriv --reuid "$user" --regid "$(id -g "$user")" --init-groups \
        env -i "PATH=$PATH" LC_ALL=C "$@"
}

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
