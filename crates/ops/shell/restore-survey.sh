# shellcheck shell=sh
# What `restore` asks of the hosts, which may know more than the backup. Changes nothing.

# An admin's own settings would filter or reshape the answers.
# shellcheck disable=SC2046
unset SLURM_CONF SLURM_CLUSTERS $(env | sed -n 's/^\(S\(QUEUE\|CONTROL\)_[A-Z0-9_]*\)=.*/\1/p')

survey_controller() {
    if systemctl is-active --quiet slurmctld && queue=$(SLURM_TIME_FORMAT=%s timeout 60 squeue --all --array --noheader \
        --Format 'JobArrayID:|,JobID:|,ArrayJobID:|,State:|,StartTime:|,PriorityLong:|,Reason:'); then
        section queue; printf '%s\n' "$queue"
    fi
    section directory-made
    ! systemctl is-active --quiet slapd ||
        timeout 20 ldapsearch -Q -LLL -Y EXTERNAL -H ldapi:/// -b dc=cluster -s base createTimestamp |
        sed -n 's/^createTimestamp: \(........\)\(..\)\(..\)\(..\)Z/\1 \2:\3:\4/p' | date -u -f - +%s
}

# survey_node HOMES SECONDS: the second is the time of the backup's queue.
survey_node() {
    section name; sed -n 's/^SLURMD_OPTIONS=.* -N \(.*\)"$/\1/p' /etc/slurm/cluster-slurmd.env
    section munge-key; stat -c %Y /etc/munge/munge.key && base64 -w0 /etc/munge/munge.key
    section homes; timeout 10 find "$1" -mindepth 1 -maxdepth 1 -type d -printf '%f:%U:%G\n'
    section locked; awk -F: '$8 == 1 { print $1 }' /etc/shadow
    show_steps
    show_launches "$2"
    show_ends "$2"
}

# Each step's job and start. A user can give a process any title, but can't make it root's.
show_steps() {
    section steps
    boot=$(boot_time) ticks=$(getconf CLK_TCK)
    grep -las '^slurmstepd: \[[0-9]' /proc/[0-9]*/cmdline | while read -r title; do
        grep -qs '^Uid:[[:space:]]*0[[:space:]]' "${title%/*}/status" || continue
        job=$(tr '\0' '\n' <"$title" | sed -n '1 s/^slurmstepd: \[\([0-9]*\).*/\1/p')
        awk -v job="$job" -v boot="$boot" -v ticks="$ticks" '{ printf "%s %d\n", job, boot + $22 / ticks }' "${title%/*}/stat"
    done
}

boot_time() { sed -n 's/^btime //p' /proc/stat; }

# show_launches SECONDS: the batch jobs that began here since about then. There is no such section if
# the log begins later, or if a power cut may have taken its last lines.
show_launches() {
    logs=$(ls -tr /var/log/slurm/slurmd.log*) || return 0
    first=$(printf '%s\n' "$logs" | head -n 1 | xargs gzip -cdf | sed -n '1 { s/^\[\([^]]*\)\].*/\1/p; q; }')
    [ -n "$first" ] && [ "$(date -d "$first" +%s)" -le "$1" ] || return 0
    [ "$(boot_time)" -le "$1" ] || return 0
    section launches
    # The log has local times, which can go back by an hour.
    printf '%s\n' "$logs" | xargs gzip -cdf |
        awk -v since="$(date -d "@$(($1 - 7200))" '+[%FT%T')" '$1 >= since && $2 " " $3 " " $4 == "Launching batch job" { print $5 }'
}

# show_ends SECONDS: the steps that have ended here since about then. One section has their jobs, and one their times.
show_ends() {
    ends=$(find /var/log/slurm -name 'slurmd.log*' -newermt "@$1" -exec gzip -cdf {} + |
        awk -F '[][]' -v since="$(date -d "@$(($1 - 7200))" +%FT%T)" '$2 >= since && $5 ~ /^ done with / { printf "%d %s\n", $4, $2 }')
    [ -n "$ends" ] || return 0
    section ended-jobs; echo "$ends" | cut -d' ' -f1
    section end-times; echo "$ends" | cut -d' ' -f2 | date -f - +%s
}

# ping_controller ADDRESS...: shows the address of this node's controller if that answers, and is none of these.
ping_controller() {
    address=$(sed -n 's/^SLURMD_OPTIONS=.*--conf-server \([0-9.]*\):.*/\1/p' /etc/slurm/cluster-slurmd.env)
    case " $* " in *" $address "*) return 0 ;; esac
    [ -z "$address" ] || ! timeout 4 scontrol ping | grep -q ' is UP' || { section controller; echo "$address"; }
}

# try_port ADDRESS PORT
try_port() {
    # shellcheck disable=SC2016
    ! timeout 3 bash -c ': <>"/dev/tcp/$1/$2"' bash "$1" "$2" || section open
}

# One that is only stopped would start again at the next boot.
show_controller_role() {
    section boot; cat /proc/sys/kernel/random/boot_id
    if systemctl is-active --quiet slurmctld || systemctl is-enabled --quiet slurmctld; then section controls; fi
}

# show_restored_jobs STATE_DIRECTORY: once the nodes have confirmed the end of the jobs that they no longer had.
show_restored_jobs() {
    [ -s "$1/restored-jobs" ] || return 0
    wait_until 30 has_no_completing_jobs
    section restored-jobs; cat "$1/restored-jobs"
}

has_no_completing_jobs() { [ -z "$(squeue --all --noheader --states COMPLETING)" ]; }
