# shellcheck shell=sh
# Brings the files in a cloud node's own /home to the share that is about to be mounted there.

OLD_HOMES=/home.before-sharing
SHARED_HOMES=/run/cluster-homes
MOVING='its /home moves to the share when its jobs have ended'

# move_homes SOURCE OPTIONS: the node's own copy stays in $OLD_HOMES.
move_homes() {
    if is_mounted /home; then return 0; fi
    if has_job_steps; then fail 'a job has started here since the plan was made; run the command again'; fi
    [ -n "$(first_file /home)" ] || return 0
    [ ! -e "$OLD_HOMES" ] || fail "$OLD_HOMES is in the way of the old /home; move it elsewhere"
    mkdir -p "$SHARED_HOMES"
    is_mounted "$SHARED_HOMES" || mount -t nfs4 -o "$2" "$1" "$SHARED_HOMES"
    status=0
    copy_homes || status=$?
    umount "$SHARED_HOMES"
    [ "$status" = 0 ] || return "$status"
    keep_admin_keys /home
    mv /home "$OLD_HOMES"
    mkdir -m 755 /home
}

copy_homes() {
    needed=$(list_own_files /home -printf '%k\n' | awk '{ sum += $1 } END { printf "%.0f", sum }')
    free=$(df -Pk "$SHARED_HOMES" | awk 'NR == 2 { print $4 }')
    if [ "$needed" -gt $((free * 9 / 10)) ]; then
        echo "/home holds $((needed / 1024)) MiB here, and the share has $((free / 1024)) MiB free; raise aws.controller.data_volume" >&2
        return 1
    fi
    for home in /home/* /home/.[!.]*; do
        [ -e "$home" ] || continue
        [ -n "$(list_own_files "$home" ! -type d -print -quit)" ] || continue
        # Root is nobody on the share, and a link of the owner's must not lead root anywhere.
        owner=$(stat -c %u "$home") target=$SHARED_HOMES/${home##*/}
        if [ ! -d "$home" ] || [ "$(stat -c %u "$target" 2>/dev/null)" != "$owner" ]; then
            echo "the controller has no $home of the same owner; make one there, or move this one out of /home" >&2
            return 1
        fi
        copy_home "$home" "$target" "$owner" || return 1
    done
}

# list_own_files DIRECTORY EXPRESSION...: less the admin's keys, and what the image put in the admin's home.
list_own_files() {
    place=$1 own=$(admin_home)
    shift
    find "$place" -xdev -path "$own/.ssh" -prune -o -path "$own/*" ! -type d ! -cnewer /etc/machine-id -o ! -type s "$@"
}

# copy_home FROM TO UID: a file that differs from the share's arrives as NAME.from-NODE.
copy_home() {
    # shellcheck disable=SC2016
    list_own_files "$1" -mindepth 1 -printf '%P\0' 2>/dev/null |
        setpriv --reuid "$3" --regid "$(stat -c %g "$1")" --clear-groups sh -ec '
            cd "$1"
            names=$(mktemp)
            trap "rm $names" EXIT
            cat >"$names"
            xargs -0 -r sh -ec "$3" "$2" <"$names"
            tar --null --no-recursion -T "$names" -cf - | tar -C "$2" --skip-old-files -xpf -
            xargs -0 -r sh -ec "$4" "$2" <"$names"
        ' sh "$1" "$2" '
            for file; do
                if [ -d "$file" ] || [ ! -e "$0/$file" ] || cmp -s -- "$file" "$0/$file"; then continue; fi
                cp -PpT -- "$file" "$0/$file.from-$(hostname)"
            done
        ' '
            for file; do [ -e "$0/$file" ] || [ -L "$0/$file" ] || { echo "$PWD/$file could not be copied" >&2 && exit 255; }; done
        '
}

# move_homes_when_idle NODE ADMIN SOURCE OPTIONS: for a node whose jobs may be working in /home.
move_homes_when_idle() {
    if is_mounted /home; then return 0; fi
    export SUDO_USER="$2"
    node=$1
    # A node that Slurm ends meanwhile must not stay drained.
    trap 'end_our_drain; exit 0' TERM
    until jobs=$(squeue -h -w "$node" -o %i) && [ -z "$jobs" ] && ! has_job_steps && is_drained; do
        is_drained || scontrol update "NodeName=$node" State=DRAIN "Reason=$MOVING" || true
        sleep 1
    done
    move_homes "$3" "$4"
    mount_share "$3" /home nfs4 "$4"
    end_our_drain
}

is_drained() { scontrol show node "$node" | grep -q 'State=.*DRAIN'; }

end_our_drain() {
    [ "$(sinfo -h -n "$node" -o %E)" != "$MOVING" ] || scontrol update "NodeName=$node" State=UNDRAIN
}
