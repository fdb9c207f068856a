# shellcheck shell=sh
# Reads the facts of a host. Changes nothing. Starting processes is most of its time, and so of a run's
# that has nothing to change.

# show FILE...: prints small files without starting `cat`.
show() {
    for file in "$@"; do
        [ -r "$file" ] || continue
        while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done <"$file"
    done
}

# has_line PATTERN FILE...
has_line() {
    pattern=$1
    shift
    for file in "$@"; do [ -e "$file" ] && grep -qs "$pattern" "$file" && return 0; done
    return 1
}

# has_entries PATTERN
has_entries() { [ -e "$1" ]; }

# probe KEY...: the ids and names that we may want, which a directory service may hold unlisted.
probe() {
    section os; show /etc/os-release
    section hostname; uname -n
    section boot; cat /proc/sys/kernel/random/boot_id
    section addresses; hostname -I
    section routes; cat /proc/net/route
    section cgroup; show /sys/fs/cgroup/cgroup.controllers
    section cpus; getconf _NPROCESSORS_ONLN
    section cores; show /sys/devices/system/cpu/cpu*/topology/core_cpus_list
    section memory; read -r line </proc/meminfo && echo "$line"
    section tmp; stat -f -c '%b %S %T %a' /var/tmp /var/lib
    section mounts; grep -v '^[^ ]* /\(proc\|sys\|dev\|run\|snap\|var/lib/docker\)[ /]' /proc/self/mounts
    probe_identity
    probe_traits
    probe_accounts "$@"
    probe_slurm
    probe_gpus
    show_guard_problems
    show_program_sample
    show_state manifest
    show_record
    show_state people
    show_state cloud
    section link-key; show /etc/cluster-link/key.pub
    section backup-key; show "$STATE/backup-key.pub"
    section directory-certificate
    [ ! -e /etc/ldap/cluster-key.pem ] || sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' /etc/ldap/cluster-key.pem
}

# Comes last, so that the operator's clock is read at nearly the same moment.
probe_clock() { section clock; date +%s; }

probe_identity() {
    section network-cards
    for card in /sys/class/net/*; do
        read -r line <"$card/address" || continue
        kind=virtual
        [ ! -e "$card/device" ] || kind=real
        [ ! -e "$card/device/bInterfaceClass" ] || kind=usb
        echo "${card##*/} $line $kind"
    done
    section slurmd-options; show /etc/slurm/cluster-slurmd.env
    section host-keys; show /etc/ssh/ssh_host_*_key.pub
    section sshd-port; grep -Eihs '^[[:space:]]*port[[:space:]=]' /etc/ssh/sshd_config.d/*.conf /etc/ssh/sshd_config
}

probe_traits() {
    section traits
    [ -d /run/systemd/system ] && echo systemd
    has apt-get && echo apt
    [ -e /run/systemd/container ] && echo container
    { [ -d /sys/module/quota_v2 ] || { has modprobe && modprobe -nq quota_v2; }; } && echo quota-format
    has ufw && grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf && echo ufw
    [ -d /etc/needrestart/conf.d ] && echo needrestart
    [ -e /etc/cloud/templates/hosts.debian.tmpl ] && grep -qs manage_etc_hosts /etc/hosts &&
        echo cloud-init-hosts
    has mpirun && echo mpirun
    has_pmix && echo pmix
    has_line '^[[:space:]]*RemoveIPC' /etc/systemd/logind.conf && echo own-remove-ipc
    [ -d /var/lib/cluster-data ] && is_mounted /var/lib/cluster-data && echo data-disk
    [ -e /etc/slurm/slurm.conf ] && echo slurm-conf
    [ ! -e "$STATE/manifest.json" ] && systemctl is-active --quiet slurmd slurmctld && echo slurm-running
    has_line '^[[:space:]]*domains' /etc/sssd/sssd.conf /etc/sssd/conf.d/*.conf && echo sssd
    has_line '^# Written by .cluster' /etc/sssd/sssd.conf && echo our-sssd
    has slapd && ! has_line '^# Written by .cluster' /etc/systemd/system/slapd.service &&
        systemctl is-active --quiet slapd && echo other-slapd
    grep -qsi '^[[:space:]]*Include.*sshd_config.d/' /etc/ssh/sshd_config && echo sshd-drop-ins
    grep -Eqs '^passwd:.*[[:space:]](ldap|winbind|nis)' /etc/nsswitch.conf && echo name-service
    has_only_listed_keys && echo login-key-is-ours
    [ -e /etc/sudoers.d/cluster ] && grep -qs "^\"$(admin_name)\" " /etc/sudoers.d/cluster &&
        [ "$(sudo -l -U "$(admin_name)" | grep -c '^ *(')" = 1 ] && echo login-sudo-is-ours
    may_suspend && echo may-suspend
    [ -e /run/cluster/reboot ] && echo wants-reboot
    [ -d "$STATE/backups" ] && echo backups
    [ -d /var/lib/cluster-backups ] && grep -q '^cluster-backup:' /etc/passwd && echo backup-account
    set -- /var/lib/cluster-backups/snapshots/*/repository/snapshots
    has_entries "$@" && stat -c stored-snapshots:%Y "$@"
    has_entries /var/lib/cluster-backups/received/* && echo stored-backups
    [ -d "$STATE/snapshots" ] && echo takes-snapshots
    [ -e "$STATE/snapshots/restoring" ] && echo awaits-homes
    [ -d "$STATE/accounting" ] && echo accounting-data
    [ -d "$STATE/directory" ] && echo directory-data
    section installed
    packages=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Version}\n' slurmd chrony ntpsec openntpd docker-ce \
        'mysql-*client*' 'mysql-*server*' 'percona-*client*' 'percona-*server*')
    while read -r status package version; do
        [ "$status" = installed ] || continue
        if [ "$package" = slurmd ]; then slurm_version=$version; else echo "$package"; fi
    done <<END
$packages
END
}

# Slurm lists its PMIx plugin whether or not the library that the plugin names is there.
has_pmix() {
    library=$(grep -ahos -m1 'libpmix\.so[.0-9]*' /usr/lib/*/slurm-wlm/mpi_pmix.so) || return 1
    set -- /usr/lib/*/"$library"
    [ -e "$1" ]
}

# A desktop's login screen suspends it when nobody types, however busy its jobs are.
may_suspend() {
    [ -e /etc/systemd/system/display-manager.service ] ||
        has_line '^IdleAction=\(suspend\|hibernate\|hybrid\)' /etc/systemd/logind.conf /etc/systemd/logind.conf.d/*.conf ||
        return 1
    ! systemctl is-active --quiet cluster-no-sleep &&
        ! systemctl is-enabled sleep.target suspend.target | grep -q masked &&
        ! grep -qs '^AllowSuspend=no' /etc/systemd/sleep.conf /etc/systemd/sleep.conf.d/*.conf
}

has_only_listed_keys() {
    [ -d /etc/ssh/cluster-keys ] || return 1
    keys=/etc/ssh/cluster-keys/$(admin_name)
    [ -e "$keys+listed" ] && [ ! -s "$keys" ] && [ ! -s "$keys.kept" ] &&
        ! timeout 5 runuser -u "$(admin_name)" -- test -s "$(admin_home)/.ssh/authorized_keys"
}

probe_accounts() {
    section local-users; cut -d: -f1,3,4,6,7 /etc/passwd
    section login; admin_name
    section shared-uids; show /etc/slurm/cluster-shared-uids
    section renumbering; [ ! -e "$STATE/renumbering" ] || cat "$STATE/renumbering"
    users=$(getent passwd munge slurm "$@")
    section users
    while IFS=: read -r name _ uid gid _; do
        [ -z "$name" ] || echo "$name:$uid:$gid"
        case $name in munge) munge_uid=$uid ;; slurm) slurm_uid=$uid ;; esac
    done <<END
$users
END
    section groups; getent group munge slurm "$@" | cut -d: -f1,3 /etc/group -
    section processes
    grep -hs '^Name:\|^Uid:' /proc/[0-9]*/status | awk -F '\t' -v munge="${munge_uid:-}" -v slurm="${slurm_uid:-}" '
        $1 == "Name:" { name = $2 }
        $1 == "Uid:" && $2 == munge { print "munge", name }
        $1 == "Uid:" && $2 == slurm { print "slurm", name }'
}

# probe_homes DIRECTORY
probe_homes() { section homes; timeout 10 find "$1" -mindepth 1 -maxdepth 1 -type d -printf '%f:%U:%G\n'; }

probe_slurm() {
    if [ ! -e "$STATE/manifest.json" ]; then
        section other-slurm; ls -d /usr/local/*bin/slurmd /opt/slurm*/sbin/slurmd
        section slurm-conf
        for file in /etc/slurm/slurm.conf $(sed -n 's/^[[:space:]]*include[[:space:]]\+//Ip' /etc/slurm/slurm.conf); do
            (cd /etc/slurm && cat "$file")
        done
    fi
    if has slurmd; then
        section slurm-installed; if [ -n "${slurm_version:-}" ]; then echo "$slurm_version"; else slurmd -V; fi
        section slurmd; timeout 30 slurmd -C
    else
        # With no cache files named, apt writes none.
        section slurm-offered
        apt-cache -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= policy slurm-wlm |
            sed -n 's/^ *Candidate: //p'
    fi
}

probe_gpus() {
    cards=$(grep -ls 0x10de /sys/bus/pci/devices/*/vendor | while read -r vendor; do
        card=${vendor%/vendor}
        grep -q '^0x03' "$card/class" && echo "${card##*/}"
    done)
    section nvidia-cards; echo "$cards"
    has nvidia-smi || return 0
    section nvidia-smi; timeout -k 5 60 nvidia-smi -q -x 2>&1
    case $? in 0 | 124 | 137) return 0 ;; esac
    show_kernels
    # One card that has fallen off the bus ends the report on all of them.
    for card in $cards; do
        section nvidia-smi; timeout -k 1 5 nvidia-smi -q -x -i "$card" 2>&1
    done
}
