# shellcheck shell=sh
# What runs on a host outside Slurm, and would suffer from a reboot or a reload. Changes nothing.

# With Docker's systemd driver, a reload resets the devices that NVIDIA's hook let a container use.
show_gpu_containers() {
    has docker || return 0
    # Asking would start it.
    if systemctl is-active --quiet docker.socket && ! systemctl is-active --quiet docker.service; then return 0; fi
    [ "$(timeout 10 docker info --format '{{.CgroupDriver}}')" = systemd ] || return 0
    section gpu-containers
    timeout 10 docker ps --quiet | timeout 10 xargs -r docker inspect \
        --format '{{.Name}} {{.HostConfig.Runtime}} {{range .HostConfig.DeviceRequests}}request:{{.Driver}} {{end}}' |
        sed -n '/ nvidia \| request:\(nvidia\)\? /s|^/\([^ ]*\).*|\1|p'
}

# Each session as logind describes it, but for the one that this script runs in.
show_logins() {
    section admin; admin_name
    section logins
    own=$(sed -n 's|.*/session-\([^/]*\)\.scope$|\1|p' /proc/self/cgroup | head -n 1)
    for id in $(timeout 10 loginctl list-sessions --no-legend 2>/dev/null | awk '{ print $1 }'); do
        [ "$id" = "$own" ] || timeout 10 loginctl show-session "$id" -p Name -p Class -p Remote -p TTY 2>/dev/null | paste -sd' '
    done
}

# Before systemd 257, root's reboot would pass over an inhibitor, and cut dpkg short.
show_reboot_blockers() {
    section inhibitors
    timeout 10 busctl --json=short call org.freedesktop.login1 /org/freedesktop/login1 \
        org.freedesktop.login1.Manager ListInhibitors 2>/dev/null || true
    for lock in /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock; do
        ! is_lock_held "$lock" || section installing
    done
}

# Taking the lock to find out would make an apt that starts just then fail.
is_lock_held() {
    # The list has no paths, and another disk can have the same inode.
    awk -v inode="$(stat -c %i "$1" 2>/dev/null)" '$6 ~ ":" inode "$" { print "/proc/" $5 "/fd" }' /proc/locks |
        xargs -r -I {} find {} -lname "$1" 2>/dev/null | grep -q .
}
