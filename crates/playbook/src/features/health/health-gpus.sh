# shellcheck shell=sh disable=SC2154 # health.sh sets $node, $state and $reason.
# The part of a health pass that concerns the cards. What it learns reaches `status` through Slurm, in the
# node's field Extra, which src/slurm/samples.rs reads.

SAMPLES='cluster1'
IDLE_PERCENT=5
MOST_STRAYS=8

# check_xids INDEX:ADDRESS...: a card is trusted again after a reboot, or an admin's resume.
check_xids() {
    if [ -e xid.told ] && [ -n "$state" ] && [ -z "$reason" ]; then rm -f xid xid.told xid-action.*; fi
    # In this form, no text inside another message can begin a line.
    bounded kernel 10 journalctl --quiet --dmesg --boot --output short-unix --cursor-file cursor
    for card in "$@"; do
        [ ! -s kernel ] || read_xids "${card%%:*}" "${card#*:}"
    done
    for file in xid xid-action.*; do
        [ ! -e "$file" ] || { read -r line <"$file" && found "$line"; }
    done
}

# read_xids INDEX ADDRESS
read_xids() {
    start="^([^ ]+ [^ ]+ )?(kernel: )?NVRM: Xid \((PCI:)?${2%.*}[.0-9]*\): "
    # NVIDIA's list puts these down to the hardware or the firmware. Others, such as 13 and 31, are a program's own.
    code=$(sed -En "s/$start(46|48|62|64|74|79|95|119|120|140|143),.*/\4/Ip" kernel)
    [ -z "$code" ] || [ -e xid ] || echo "GPU $1 has had a hardware error (Xid ${code%%[!0-9]*}), and needs a reboot" >xid
    # With 154 the driver says what the card needs now, which can be nothing again.
    action=$(sed -En "s/${start}154,.* to 0x[0-9a-f]+ \(([a-z0-9 ]+)\)\.?\$/\4/Ip" kernel | tail -n 1)
    case $action in
    '') ;;
    None) rm -f "xid-action.$1" ;;
    *) echo "the driver has flagged GPU $1 (Xid 154: $action), so it needs a reboot" >"xid-action.$1" ;;
    esac
}

ask_cards() {
    name=$1
    shift
    bounded "$name" 20 nvidia-smi "$@" --query-gpu=uuid,pci.bus_id,utilization.gpu,memory.used,memory.total \
        --format=csv,noheader,nounits
}

look_at_driver() {
    now=$(date +%s) indexes=''
    ask_cards cards
    driver=$?
    if [ "$driver" = "$HUNG" ]; then found_twice cards 'nvidia-smi does not answer'; else passed cards; fi
    [ "$driver" = 0 ] || ! grep -q 'version mismatch' cards || {
        found 'the NVIDIA driver was updated while the old one was loaded (version mismatch), so it needs a reboot'
        driver=$HUNG
    }
}

# find_card FILE UUID ADDRESS: sets $line. A cloud gives a stopped machine other cards in the same places.
find_card() {
    while read -r line; do
        case $line in
        *Error* | *lost* | *reset*) ;;
        *"$2"[!0-9A-Za-z]* | *"$3,"*) return 0 ;;
        esac
    done <"$1"
    return 1
}

# look_at_card INDEX UUID ADDRESS
look_at_card() {
    [ "$driver" != "$HUNG" ] || return 0
    # One card that has fallen off the bus can end the report on all of them.
    if ! find_card cards "$2" "$3"; then
        ask_cards card -i "$3"
        [ $? != "$HUNG" ] || driver=$HUNG
        find_card card "$2" "$3" || { found "GPU $1 is missing: nvidia-smi shows no working card at $3" && return 0; }
    fi
    IFS=, read -r uuid _ use used total <<END
$line
END
    indexes="$indexes $uuid=$1" use=${use# } used=${used# } total=${total# }
    case $use in '' | *[!0-9]*) return 0 ;; esac
    # A card that shares the host's memory, such as a GB10, has no figures for it.
    case $used$total in *[!0-9]*) used='' total='' ;; esac
    if [ "$use" -ge "$IDLE_PERCENT" ] || [ ! -s "busy$1" ]; then echo "$now" >"busy$1"; fi
    read -r busy_at <"busy$1"
    samples="$samples card=$1,$use,$used,$total,$busy_at"
}

# Also lists the processes that are in no job for the task prolog, which warns the next job on their card.
look_at_processes() {
    samples="$samples held=$gres_in_use"
    [ -n "$indexes" ] || return 0
    bounded processes 20 nvidia-smi --query-compute-apps=pid,gpu_uuid,used_memory --format=csv,noheader,nounits
    strays=0 listed=''
    while IFS=', ' read -r pid uuid used && [ "$strays" -lt "$MOST_STRAYS" ]; do
        case $pid in '' | *[!0-9]*) continue ;; esac
        case $indexes in *" $uuid="*) index=${indexes#*" $uuid="} ;; *) continue ;; esac
        is_in_job "$pid" && continue
        case $used in *[!0-9]*) used='' ;; esac
        # Its owner chose its name.
        words=$({ stat -c %U, "/proc/$pid" && tr , _ <"/proc/$pid/comm"; } | tr -d '\n' | tr -c 'A-Za-z0-9_.@,-' _)
        samples="$samples stray=${index%% *},$pid,$used,$words" strays=$((strays + 1))
        listed="$listed$uuid $pid ${used:-some} ${words%%,*} ${words#*,}
"
    done <processes
    [ -n "$listed" ] || [ -s /run/cluster-strays ] || return 0
    printf %s "$listed" >strays && chmod 644 strays && mv strays /run/cluster-strays
} 2>/dev/null

# is_in_job PID: also true for one that has ended. With no cgroups, Slurm knows a job's processes by their parents.
is_in_job() {
    ancestor=$1
    read -r line <"/proc/$1/cgroup" || return 0
    case $line in 0::/system.slice/*slurmstepd.scope/job_*) return 0 ;; esac
    while [ "$ancestor" -gt 1 ]; do
        while read -r key value _; do
            case $key in Name:) name=$value ;; PPid:) parent=$value ;; Uid:) uid=$value && break ;; esac
        done <"/proc/$ancestor/status" || return 0
        [ "$name $uid" != 'slurmstepd 0' ] || return 0
        ancestor=$parent
    done
    return 1
}

# look_at_updates PROGRAM: apt takes a second, so it is asked apart from the pass, and only after a change.
# shellcheck disable=SC3013 # dash has -nt, and so does POSIX 2024.
look_at_updates() {
    if [ -s updates ]; then read -r line <updates && samples="$samples updates=$line"; fi
    if [ ! -e updates ] || [ /var/lib/dpkg/status -nt updates ] || [ /var/lib/apt/lists -nt updates ] || [ "$1" -nt updates ]; then
        systemd-run --quiet --collect --no-block --nice 19 --property "StandardOutput=truncate:$PWD/updates" "$1"
    fi
}

# A site's own use of the field wins. Samples that have not changed are sent every two minutes.
publish_samples() {
    case $extra in
    "$SAMPLES at="*)
        extra=${extra#*at=}
        sent_at=${extra%%[!0-9]*}
        [ "${extra#"$sent_at"}" != "$samples" ] || [ $((now - ${sent_at:-0})) -ge 110 ] || return 0
        ;;
    ?*) return 0 ;;
    esac
    [ -z "$state" ] || timeout 10 scontrol update "NodeName=$node" "Extra=$SAMPLES at=$now$samples"
}
