# shellcheck shell=sh disable=SC2154 # login-devices.sh sets $offered.
# Sets the rules of each person's slice: the cgroup in which systemd keeps all of their logins.
# PAM does so as a login begins, and a service follows what changes later.
#
#   admin.UID    whether they may use sudo, and when that was asked
#   seat.UID     when they last logged in at the machine's own screen
#   limits.UID   the limits that their slice has
#   devices.UID  the devices that it allows
#   notice.UID   what to tell them about the cards

SLICES=/sys/fs/cgroup/user.slice
LIMITS=/etc/slurm/cluster-login-limits
PROBLEMS=/run/cluster-guards/logins

enter_logins_directory() {
    PATH=/usr/sbin:/usr/bin:/sbin:/bin
    umask 022
    cd /run/cluster-logins 2>/dev/null || exit 0
}

watch_logins() {
    enter_logins_directory
    # Whoever can read a lock file can hold it.
    (umask 077 && : >>lock)
    mkdir -p "${PROBLEMS%/*}"
    try_device_rules >lasting-problems
    guard_everyone
    systemd-notify --ready
    while sleep 10; do guard_everyone; done
}

guard_everyone() (
    flock -w 20 9
    look_at_sessions
    {
        for cgroup in "$SLICES"/user-*.slice; do
            uid=${cgroup##*-} && uid=${uid%.slice}
            ! is_person "$uid" || guard_slice
        done
        find_escaped_logins
        weigh_logins
        [ ! -s lasting-problems ] || cat lasting-problems
    } >problems
    mv problems "$PROBLEMS"
) 9>>lock

# For PAM, before the session exists.
guard_login() {
    enter_logins_directory
    [ -e lock ] && uid=$(id -u -- "$PAM_USER") && is_person "$uid" || return 0
    # An admin waits for nothing. The service notices if they are none any more.
    [ -e "admin.$uid" ] && read -r answer _ <"admin.$uid" && [ "$answer" = yes ] && return 0
    {
        flock -w 5 9
        look_at_sessions
        # logind does not list this session yet.
        [ -z "${XDG_SEAT:-}" ] || echo "$now" >"seat.$uid"
        guard_slice >"said.$$" 2>&1
    } 9>>lock
    [ ! -s "said.$$" ] || logger --tag cluster-logins --priority warning --file "said.$$"
    rm -f "said.$$"
    case $kind:$PAM_SERVICE in person:sshd | person:cron | person:atd) ;; *) return 0 ;; esac
    # When all logins together use the memory up, the kernel ends one of them, and no job or daemon.
    [ ! -e "$LIMITS" ] || echo 1000 >"/proc/$PPID/oom_score_adj"
    [ "$PAM_SERVICE" != sshd ] || [ ! -e "notice.$uid" ] || cat "notice.$uid"
}

is_person() {
    case $1 in '' | *[!0-9]*) return 1 ;; esac
    [ "$1" -ge 1000 ] && { [ "$1" -lt 60000 ] || [ "$1" -gt 65535 ]; }
}

# Sets $now, and $seated to the uids of those at the machine's own screen.
look_at_sessions() {
    IFS=. read -r now _ </proc/uptime
    seated=' '
    for session in $(timeout 5 loginctl list-sessions --no-legend | awk '$4 ~ /^seat/ { print $1 ":" $2 }'); do
        # What a logout left behind keeps its session.
        ! is_person "${session#*:}" || [ "$(loginctl show-session --value -p State "${session%:*}")" = closing ] ||
            seated="$seated${session#*:} "
    done
}

# sudo may have to ask a directory service, so its answer is kept for a minute.
# shellcheck disable=SC3013 # dash has -nt, and so does POSIX 2024.
has_sudo() {
    answer=no asked_at=-60 file=admin.$uid
    [ ! -e "$file" ] || read -r answer asked_at <"$file"
    if [ $((now - asked_at)) -ge 60 ] || [ /etc/sudoers.d -nt "$file" ] || [ /etc/group -nt "$file" ]; then
        timeout 5 sudo -n -l -U "$(id -un "$uid")" /bin/sh >/dev/null 2>&1
        case $? in 0) answer=yes ;; 1) answer=no ;; esac
        echo "$answer $now" >"$file"
    fi
    [ "$answer" = yes ]
}

is_seated() {
    case $seated in *" $uid "*) return 0 ;; esac
    [ -e "seat.$uid" ] && read -r seated_at <"seat.$uid" && [ $((now - seated_at)) -lt 30 ]
}

# Brings the slice of $uid up to date, and prints its problems.
guard_slice() {
    slice=user-$uid.slice kind=person
    if has_sudo; then kind='admin'; elif is_seated; then kind=seated; fi
    limit_share
    [ -z "${offered:-}" ] || limit_devices
}

say_problem() { printf '%s\t%s\n' "$1" "$2"; }

# set_rules FILE STATE PROPERTY...
set_rules() {
    file=$1 state=$2
    shift 2
    # A login waits for this. On a node that is this slow, it would wait as long for its session.
    if said=$(timeout 90 systemctl set-property --runtime "$slice" "$@" 2>&1); then
        echo "$state" >"$file"
    else
        say_problem "systemd refuses the rules for the logins of $(id -un "$uid"): $(printf %s "$said" | tr '\n\t' '  ')" \
            "see \`journalctl --unit $slice\` there"
        return 1
    fi
}

limit_share() {
    if [ "$kind" != person ] || [ ! -e "$LIMITS" ]; then
        lift_limits "$uid"
        return
    fi
    # shellcheck source=/dev/null
    . "$LIMITS"
    bytes=$((memory_mib * 1048576)) was=''
    [ ! -e "limits.$uid" ] || read -r was <"limits.$uid"
    [ "$was" = "$memory_mib $cpus" ] && has_memory_limit && return 0
    # The kernel would end processes at once to get under a new limit.
    if [ -e "$SLICES/$slice/memory.stat" ] &&
        awk -v most="$bytes" '/^(anon|shmem) / { sum += $2 } END { exit sum < most * 0.75 }' "$SLICES/$slice/memory.stat"; then
        say_problem "the logins of $(id -un "$uid") have no limits yet, since they would be near or over $memory_mib MiB of memory" \
            'ask them to move that work into a job; the limits begin when they use less'
    elif set_rules "limits.$uid" "$memory_mib $cpus" "MemoryMax=$bytes" MemorySwapMax=0 "CPUQuota=${cpus}00%"; then
        has_memory_limit || say_problem "the kernel does not limit the memory of the logins of $(id -un "$uid")" \
            "take any \`DisableControllers\` out of the settings of user.slice"
    fi
}

has_memory_limit() {
    [ -d "$SLICES/$slice" ] || return 0
    [ -e "$SLICES/$slice/memory.max" ] && read -r limit <"$SLICES/$slice/memory.max" && [ "$limit" = "$bytes" ]
}

# Where the CPUs are short, jobs and daemons get five times the share of all logins. A desktop must stay smooth.
weigh_logins() {
    if [ ! -e "$LIMITS" ] || [ "$seated" != ' ' ]; then
        lift_weight
    elif [ ! -e weight ]; then
        systemctl set-property --runtime user.slice CPUWeight=20 && : >weight
    fi
}

# Those that PAM has not put into a slice are still in the cgroup of the service that started them.
find_escaped_logins() {
    for service in ssh cron atd; do
        file=/sys/fs/cgroup/system.slice/$service.service/cgroup.procs
        [ -e "$file" ] || continue
        while read -r pid; do
            uid=''
            while read -r key uid _; do [ "$key" != Uid: ] || break; done <"/proc/$pid/status"
            if ! is_person "$uid" || has_sudo; then continue; fi
            remedy='it began before the rules did, and the next one gets them'
            [ "$service" != ssh ] || remedy="if a new login is named too, set \`UsePAM yes\` for sshd"
            say_problem "the rules for logins do not reach process $pid of $(id -un "$uid"), which $service started" "$remedy"
            break
        done <"$file" 2>/dev/null
    done
}
