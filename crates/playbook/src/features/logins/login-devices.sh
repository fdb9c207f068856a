# shellcheck shell=sh disable=SC2154 # logins.sh sets $uid, $slice and $kind.
# The devices that a person's logins may open.
#
# CUDA needs a card and /dev/nvidia-uvm; nvidia-smi and a screen need only the card. No login gets both
# for a card that jobs are given, so nothing that it starts can go on computing there after the job.

# systemd only has lists of what is allowed. These match every driver whose name does not begin with `nvi`.
OTHER_DEVICES='block-* char-[!n]* char-n[!v]* char-nv[!i]*'

# use_cards NODE OFFERED EXCLUDED: the numbers of the cards' device files. OFFERED is in Slurm's order.
use_cards() { node=$1 offered=$2 excluded=$3; }

try_device_rules() {
    [ -n "${offered:-}" ] || return 0
    ! systemd-run --quiet --wait --collect --property DevicePolicy=strict --property 'DeviceAllow=/dev/null rw' \
        sh -c 'true </dev/zero' >/dev/null 2>&1 ||
        printf '%s\t%s\n' 'logins can use the GPUs, since systemd can not keep processes from devices here' \
            'boot a kernel that has CONFIG_CGROUP_BPF, as those of Ubuntu and Debian do'
}

limit_devices() {
    [ "$kind" != admin ] || { lift_devices "$uid" && return; }
    # Such a program opens its card again and again, and would fail.
    if [ ! -e "devices.$uid" ] && [ "$kind" = person ] && holds_a_card; then
        say_problem "the logins of $(id -un "$uid") can still use the GPUs, since one of their processes has a GPU open" \
            'ask them to move that work into a job; the rule begins when no such process is left'
        return 0
    fi
    choose_devices
    # systemd looks drivers and files up as it applies the rules, so one that comes later needs them again.
    drivers=0 was=''
    while read -r _; do drivers=$((drivers + 1)); done </proc/devices
    [ ! -e "devices.$uid" ] || read -r was <"devices.$uid"
    [ "$was" != "$drivers$devices" ] || return 0
    set -f -- DevicePolicy=closed DeviceAllow=
    for device in $OTHER_DEVICES $devices; do set -- "$@" "DeviceAllow=$device rwm"; done
    set +f
    set_rules "devices.$uid" "$drivers$devices" "$@" && echo "$notice" >"notice.$uid"
}

# Sets $devices and $notice.
choose_devices() {
    devices='' cards=$excluded more='uvm uvm-tools'
    notice="The GPUs of $node are for jobs. To work on one, run \`cluster shell --gpus 1\`."
    if [ "$kind" = seated ]; then
        devices=' char-nvidia char-nvidia-frontend' cards="$offered $excluded" more=modeset
    else
        look_at_jobs
        own=$(sed -n "s/^$uid //p" job-cards)
        [ -z "$own" ] || cards=$own more='' \
            notice="Here nvidia-smi shows the GPUs of your jobs on $node. To run a program on a GPU, use \`cluster shell\`."
    fi
    for file in ctl $cards; do allow_if_there "/dev/nvidia$file"; done
    for file in $more; do allow_if_there "/dev/nvidia-$file"; done
}

allow_if_there() { [ ! -c "$1" ] || devices="$devices $1"; }

holds_a_card() {
    [ -d "$SLICES/$slice" ] || return 1
    pattern="^/dev/nvidia\($(echo "$offered" | sed 's/ /\\|/g')\)\$"
    find "$SLICES/$slice" -name cgroup.procs -exec cat {} + | sed 's|.*|/proc/&/fd|' |
        xargs -r sh -c 'find "$@" -lname "/dev/nvidia*" -printf "%l\n"' - 2>/dev/null | grep -q "$pattern"
}

# Once in a pass, lists in job-cards each card of a running job: its owner's uid, and its device file's number.
look_at_jobs() {
    [ -z "${has_jobs_list:-}" ] || return 0
    has_jobs_list=yes
    # With no answer the list stays, since jobs go on while the controller is away.
    : >>job-cards
    jobs=$(SLURM_TIME_FORMAT=%s timeout 2 squeue --all --noheader --states running --nodelist "$node" --format '%A-%S %U' 2>/dev/null) ||
        return 0
    [ ! -e owners ] || [ "$jobs" != "$(cat owners)" ] || return 0
    echo "$jobs" >owners
    { [ -z "$jobs" ] || list_job_cards --states running --nodelist "$node"; } | while read -r run nodes rest; do
        case $rest in *gpu*IDX:*) ;; *) continue ;; esac
        scontrol show hostnames "${nodes#Nodes=}" | grep -qxF "$node" || continue
        echo "$rest" | grep -o 'gpu[^(,]*(IDX:[-0-9,]*' | sed 's/.*IDX://' | tr , '\n' |
            awk -F - -v owner="$(sed -n "s/^$run //p" owners)" -v offered="$offered" '
                BEGIN { split(offered, files, " ") }
                NF { for (i = $1; i <= $NF; i++) print owner, files[i + 1] }'
    done >job-cards
}
