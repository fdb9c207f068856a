# shellcheck shell=sh
# Looks for faults that the probe does not see. Changes nothing.

# check_services UNIT...: each that does not run, with its last words.
check_services() {
    [ ! -e /etc/exports.d/cluster.exports ] || set -- "$@" nfs-server
    for unit in "$@"; do
        systemctl is-active --quiet "$unit" && continue
        section "stopped $unit"
        journalctl --quiet --no-pager --output cat --unit "$unit" --lines 4
        recent_errors "$unit" | tail -n 3
    done
    section unfinished; ls "$STATE/restart" 2>/dev/null
}

# Only brings the node's next pass forward, so that no fault is named which has passed.
renew_health() { ! grep -qs . /run/cluster-health/problem /run/cluster-strays || systemctl start cluster-health; }

try_credential() { section credential; munge --no-input --ttl 120 2>/dev/null; }

check_files() {
    section key; sha256sum </etc/munge/munge.key
    section edited; cat "$WRITTEN"/* | sha256sum --check --quiet | sed 's/: FAILED.*//'
} 2>/dev/null

check_mounts() {
    our_fstab_lines | while read -r source path _; do
        if ! is_mounted "$path"; then
            fault=absent
        elif is_stale "$path"; then
            fault=stale
        elif ! timeout -s KILL 3 stat -f "$path" >/dev/null 2>&1; then
            fault=silent
        else
            continue
        fi
        section "mount $path"; echo "$fault $source"
    done
}

# check_disks PATH...: the size and room in MiB, the inodes and those left, and the mount point.
check_disks() {
    section disks
    for path in "$@"; do
        timeout -s KILL 3 df --block-size=1M --output=size,avail,itotal,iavail,target "$path" | tail -n +2
    done 2>/dev/null
}

# What lies in wait for users, though Slurm itself works.
check_pitfalls() {
    section munge-versions
    apt-cache policy munge | sed -n 's/^ *\(Installed\|Candidate\): //p' | uniq
    section docker-users
    [ ! -S /run/docker.sock ] || getent group docker | cut -d: -f4
    section shared-memory; df --block-size=1M --output=size /dev/shm | tail -n +2
    section pitfalls
    [ -e /etc/slurm/slurm.conf ] && echo slurm-conf
    readlink -f /usr/bin/mpirun | grep -q 'mpich\|hydra' &&
        dpkg-query -W -f '${Depends}' libmpich12 | grep -q libpmix && echo mpich-with-pmix
    systemctl is-active --quiet systemd-logind && busctl get-property org.freedesktop.login1 \
        /org/freedesktop/login1 org.freedesktop.login1.Manager RemoveIPC | grep -q true && echo remove-ipc
    [ "$(unit_property slurmd LimitMEMLOCK)" = infinity ] || echo memlock
    findmnt --noheadings --output OPTIONS --target /var/spool/cluster-slurmd | grep -qw noexec && echo noexec-spool
    grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns || return 0
    for program in apptainer singularity enroot; do
        has "$program" && ! grep -rqs "$program" /etc/apparmor.d && echo "no-profile-$program"
    done
} 2>/dev/null
