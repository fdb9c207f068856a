# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154 # `staged` and `device` belong to files.sh and mounts.sh.
# What a machine from a cloud needs before it is like any other host.

HOST_KEY=/etc/ssh/ssh_host_ed25519_key

# Its status also tells of warnings in the image's own setup, which are no concern of ours.
await_first_boot() { ! has cloud-init || cloud-init status --wait >/dev/null 2>&1 || true; }

public_half() { ssh-keygen -y -f "$1" | cut -d' ' -f1,2; }

# stage_host_key LAUNCH_KEY: answers with the key that the host will show after switch_host_key.
stage_host_key() {
    lasting=$HOST_KEY
    if [ "$(public_half "$HOST_KEY")" = "$1" ]; then
        lasting=$HOST_KEY.next
        if [ ! -e "$lasting" ]; then
            rm -f "$HOST_KEY.part" "$HOST_KEY.part.pub"
            ssh-keygen -q -t ed25519 -N '' -C '' -f "$HOST_KEY.part"
            rm "$HOST_KEY.part.pub"
            staged=$HOST_KEY.part
            commit_file "$lasting"
        fi
    fi
    section key; public_half "$lasting"
}

switch_host_key() {
    if [ -e "$HOST_KEY.next" ]; then
        public_half "$HOST_KEY.next" >"$HOST_KEY.pub"
        staged=$HOST_KEY.next
        commit_file "$HOST_KEY"
    fi
    reload_service ssh
}

# mount_data_disk SERIAL NEW UUID PATH: the UUID is for a disk that has no file system yet.
mount_data_disk() {
    data=$4
    is_mounted "$data" && return 0
    find_disk "$1"
    blkid -p "$device" >/dev/null || format_disk "$1" "$2" "$3"
    uuid=$(blkid -p -o value -s UUID "$device")
    mkdir -p "$data"
    set_fstab_line "$data" x-cluster-data \
        "UUID=$uuid $data ext4 nofail,x-systemd.before=local-fs.target,x-cluster-data 0 0"
    start_mount "$data"
}

# keep_on_data_disk PATH: the first machine's files move there, and later machines find them.
keep_on_data_disk() {
    is_mounted "$1" && return 0
    kept=$data$1
    mkdir -p "$1" "${kept%/*}"
    if [ ! -d "$kept" ]; then
        rm -rf "$kept.part"
        cp -aT "$1" "$kept.part"
        sync -f "$kept.part"
        mv -T "$kept.part" "$kept"
    fi
    set_fstab_line "$1" x-cluster-data \
        "$kept $1 none bind,nofail,x-systemd.requires-mounts-for=$data,x-systemd.before=local-fs.target,x-cluster-data 0 0"
    start_mount "$1"
}

# await_shares PATH...: after a boot.
await_shares() {
    for path in "$@"; do
        grep -q "^[^#][^ ]* $path .*,x-cluster " /etc/fstab || continue
        wait_until 300 is_mounted "$path" || {
            echo "$path is not mounted" >&2
            return 1
        }
    done
}
