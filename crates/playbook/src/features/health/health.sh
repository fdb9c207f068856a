# shellcheck shell=sh disable=SC2034 # health-gpus.sh and lost-jobs.sh use some variables.
# A node's own checks. A timer runs them twice a minute, so they start few processes.

HEALTH='health: '
HUNG=137
# A node drains below the first, and comes back above the second.
LOW_MIB=256 ENOUGH_MIB=384

# begin_pass NODE CONTROLLER
begin_pass() {
    node=$1 problem='' samples=''
    # While slurmd is down, the node has no copy of the config.
    export SLURM_CONF_SERVER="$2"
    [ -d /run/cluster-health ] || mkdir -m 700 /run/cluster-health
    cd /run/cluster-health || exit 1
    ask_slurm
}

# Sets $state, $reason, $extra, $cpus_in_use and $gres_in_use. They are empty if the controller does not answer.
ask_slurm() {
    state='' reason='' extra='' cpus_in_use='' gres_in_use=''
    timeout 10 scontrol --all --details show node "$node" >shown 2>/dev/null || return 0
    while read -r line; do
        case $line in
        State=*) line=${line#State=} && state=${state:-${line%% *}} ;;
        Reason=*) line=${line#Reason=} && reason=${reason:-${line% \[*}} ;;
        CPUAlloc=*) line=${line#CPUAlloc=} && cpus_in_use=${cpus_in_use:-${line%% *}} ;;
        GresUsed=*) gres_in_use=${gres_in_use:-${line#GresUsed=}} ;;
        Extra=*) extra=${line#Extra=} ;;
        esac
    done <shown
    # With no accounting, a resume leaves the reason behind.
    case $state in *DRAIN* | DOWN* | *FAIL*) ;; *) reason='' ;; esac
}

is_drained_by_us() { case $reason in "$HEALTH"*) ;; *) return 1 ;; esac }

# The first problem is the one that is told.
found() { problem=${problem:-$1}; }

# bounded NAME SECONDS COMMAND...: its output goes to the file NAME. A process that hangs in a driver
# or a mount may outlive the signal. It keeps the lock then, so that no second one joins it.
bounded() {
    name=$1 seconds=$2
    shift 2
    timeout -s KILL "$seconds" flock -n -E "$HUNG" "$name.lock" "$@" >"$name" 2>&1
} 2>/dev/null

# found_twice NAME PROBLEM: one slow answer is no fault.
found_twice() {
    if [ -e "$1.failed" ] || is_drained_by_us; then found "$2"; fi
    : >"$1.failed"
}

passed() { [ ! -e "$1.failed" ] || rm "$1.failed"; }

# check_disk system|share|other PATH: `other` is someone else's server, which may be full on purpose.
check_disk() {
    count=$((${count:-0} + 1))
    # Each share of a dead server would take its 5 s.
    [ -z "$problem" ] && [ -z "${is_silent:-}" ] || return 0
    if [ "$1" != system ] && [ -n "$(our_fstab_line "$2")" ] && ! is_mounted "$2"; then
        found_twice "disk$count" "the share $2 is not mounted"
    elif bounded "disk$count" 5 stat -f -c '%a %b %S %d %c %T' "$2"; then
        passed "disk$count"
        [ "$1" = other ] || check_room "$@" <"disk$count"
    elif ! grep -q 'No such file' "disk$count"; then
        is_silent=yes
        found_twice "disk$count" "$2 does not answer"
    fi
}

check_room() {
    read -r free blocks block_size free_inodes inodes kind
    # A share can claim 8 EiB, which would overflow.
    least=$LOW_MIB mib=$(((free >> 10) * block_size >> 10))
    ! is_drained_by_us || least=$ENOUGH_MIB
    # A server may refuse root and nobody else.
    case $kind in ext* | xfs | btrfs | zfs | f2fs | tmpfs | overlayfs) [ -w "$2" ] || found "the disk of $2 is read-only" ;; esac
    # A share can be small on purpose.
    if [ "$mib" -lt "$least" ] && [ "$blocks" -gt 0 ] && { [ "$1" = system ] || [ "$free" -lt $((blocks / 2)) ]; }; then
        found "the disk of $2 is nearly full"
    fi
    [ "$free_inodes" -ge 100 ] || [ "$inodes" -le 1000 ] || found "the disk of $2 can hold no more files"
}

# Drains or resumes the node. Any other reason than ours is someone's decision, and stays.
report_health() {
    echo "$problem" >problem
    wanted=${problem:+$HEALTH$problem}
    if [ "$reason" != "$wanted" ]; then
        # An admin may have drained it since the first look.
        ask_slurm
        case $state in '' | DOWN* | FUTURE* | *POWER* | *FAIL* | *REBOOT*) return 0 ;; esac
        case $state in *DRAIN*) is_drained_by_us || { rm -f xid.told && return 0; } ;; esac
        if [ -n "$problem" ]; then
            timeout 10 scontrol update "NodeName=$node" State=DRAIN "Reason=$wanted" || return 0
            echo "<4>Drained: $problem"
        elif is_drained_by_us; then
            timeout 10 scontrol update "NodeName=$node" State=UNDRAIN && echo '<5>Resumed: the checks pass again'
        fi
    fi
    case $problem in *Xid*) : >xid.told ;; esac
}
