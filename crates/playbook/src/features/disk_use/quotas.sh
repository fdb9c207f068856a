# shellcheck shell=sh disable=SC2154 # find_file_system sets the disk's variables, and disk-watch.sh sets $id and $label.
# Turns the kernel's quotas on.
#
#   refused.ID   why that failed on a disk, until it is tried again
#   counting.ID  the kernel's counts are being made

# Whether we can set limits on $mount now. If not, prints a problem that `plan` could not foresee.
has_quotas() {
    case $system:$options in ext[34]:,rw,* | xfs:,rw,*,usrquota,*) ;; *) return 1 ;; esac
    # Ubuntu's cloud images boot from a device of this name, which the tools look for in vain.
    [ "$mount" != / ] || [ -e /dev/root ] || ! grep -q '^/dev/root ' /proc/self/mounts || ln -s "$device" /dev/root
    if is_quota_on && are_quotas_ours; then return 0; fi
    if [ ! -e "counting.$id" ] && [ -z "$(find "refused.$id" -mmin -10 2>/dev/null)" ]; then
        [ "$system" = xfs ] || modprobe -q quota_v2 || return 1
        : >"counting.$id"
        # It reads every inode, which takes minutes on a large disk.
        {
            if turn_quotas_on >"said.$id" 2>&1; then rm -f "refused.$id"; else mv "said.$id" "refused.$id"; fi
            rm "counting.$id"
        } >/dev/null </dev/null &
        wait_until 15 test ! -e "counting.$id" && [ ! -e "refused.$id" ] && return 0
    fi
    if [ -e "counting.$id" ]; then
        printf '%s\t%s\n' "nothing limits what a person writes in $label yet, since the files on that disk are being counted" \
            'nothing; the quotas begin when the count is done'
    else
        printf '%s\t%s\n' "\`cluster\` sets no quotas for $label: $(tail -n 1 "refused.$id" | tr '\t' ' ')" \
            "if that is meant, set \`quota: none\` under \`users\`"
    fi
    return 1
}

is_quota_on() { quotaon -pu "$mount" 2>/dev/null | grep -q ' is on$\| is on (enforced)'; }

are_quotas_ours() {
    case $options in *",usrjquota=$QUOTA_FILE,"*) return 0 ;; esac
    [ -e "$CHANGED_DISKS/limits.$id" ]
}

turn_quotas_on() {
    case $options in
    *",usrjquota=$QUOTA_FILE,"*) ;;
    *)
        [ -z "$(list_quotas)" ] || { adopt_quotas; return; }
        case $options in *,usrquota,* | *,usrjquota=*) echo 'the disk is set up for quotas of its own' && return 1 ;; esac
        remount_with "usrjquota=$QUOTA_FILE,jqfmt=vfsv1" || return
        ;;
    esac
    # Nothing has counted since the boot. The check reads the device, so it sees only what is written out.
    sync -f "$mount"
    [ -e "$mount/$QUOTA_FILE" ] && ionice -c 3 quotacheck -um "$mount" || ionice -c 3 quotacheck -cum -F vfsv1 "$mount" || return
    quotaon -u "$mount"
}

# The kernel counts already.
adopt_quotas() {
    if ! are_quotas_ours; then
        list_quotas | awk '$4 || $5 || $6 { exit 1 }' || { echo 'the disk has limits of its own, which stay as they are' && return 1; }
        mkdir -p "$CHANGED_DISKS" && echo "$mount" >"$CHANGED_DISKS/limits.$id" || return
    fi
    is_quota_on || quotaon -u "$mount"
}
