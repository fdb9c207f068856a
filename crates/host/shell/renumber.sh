# shellcheck shell=sh
# Gives a person another uid or gid.

# renumber user|group NAME OLD NEW: the files change first and the account last, and a note on the
# host says so meanwhile. A run that is cut short is thus finished by the next.
renumber() {
    uid=$(id -u "$2")
    if grep -qs "^Uid:	$uid	" /proc/[0-9]*/status; then
        echo "$2 has processes here"
        return 1
    fi
    use_content "$(echo "$*" | base64 -w0)"
    write_file "$STATE/renumbering" root 644
    if [ "$1" = user ]; then
        is_renumbered passwd "$2" "$4" || {
            reown -uid "$3" "$3" "$4"
            # It also fails, afterwards, over a home on NFS that root may not read.
            usermod --uid "$4" "$2" || is_renumbered passwd "$2" "$4"
        }
    else
        is_renumbered group "$2" "$4" || { reown -gid "$3" ":$3" ":$4" && groupmod --gid "$4" "$2"; }
    fi
    # They remember uids.
    [ ! -e "$STATE/manifest.json" ] || mark_restart slurmctld slurmdbd
    rm "$STATE/renumbering"
}

is_renumbered() { [ "$(getent "$1" "$2" | cut -d: -f3)" = "$3" ]; }

# reown TEST ID FROM TO: on every writable file system of this host's own. In a container's image
# or a snapshot the same number is someone else, or the past.
reown() {
    failed=
    while read -r mount; do
        mount=$(printf %b "$mount")
        # A file that goes away meanwhile fails the search, and the second one decides.
        reown_under "$mount" "$@" 2>/dev/null || reown_under "$mount" "$@" || failed=yes
    done <<MOUNTS
$(awk '$4 ~ /^rw/ && $2 !~ /^\/(proc|sys)\// && ($2 == "/" ||
    $3 ~ /^(ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|jfs|reiserfs|tmpfs)$/) { print $2 }' /proc/self/mounts |
        sed 's/\\/\\0/g' | sort -u)
MOUNTS
    sync
    [ -z "$failed" ]
}

reown_under() {
    find "$1" -xdev -ignore_readdir_race -regextype posix-extended \( -fstype nfs4 -o -fstype nfs -o -regex \
        '/var/(lib/(docker|containerd|containers|lxc|lxd|incus|machines)|snap/(lxd|docker))(/.*)?|/timeshift|.*/\.snapshots' \
        \) -prune -o "$2" "$3" -exec chown -h --from="$4" "$5" {} +
}
