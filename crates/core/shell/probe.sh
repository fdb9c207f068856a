# shellcheck shell=sh
# Reads the facts of a host. Changes nothing.

# probe KEY...: the ids and names that we may want, which a directory service may hold unlisted.
probe() {
    section os; cat /etc/os-release
    section hostname; uname -n
    section boot; cat /proc/sys/kernel/random/boot_id
    section addresses; hostname -I
    section routes; cat /proc/net/route
    section cgroup; cat /sys/fs/cgroup/cgroup.controllers
    section cpus; getconf _NPROCESSORS_ONLN
    section cores; cat /sys/devices/system/cpu/cpu*/topology/core_cpus_list
    section memory; grep '^MemTotal:' /proc/meminfo
    probe_identity
    probe_traits
    probe_accounts "$@"
    probe_slurm
    probe_gpus
    show_state manifest
    show_record
    show_state people
    section backup-key; cut -d' ' -f1,2 "$STATE/backup-key.pub"
    section directory-certificate
    sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' /etc/ldap/cluster-key.pem
}

# Comes last, so that the operator's clock is read at nearly the same moment.
probe_clock() { section clock; date +%s; }

probe_identity() {
    section network-cards
    grep -Hs . /sys/class/net/*/address /sys/class/net/*/device/uevent
    section node-name; sed -n 's/.* -N \(.*\)"/\1/p' /etc/slurm/cluster-slurmd.env
    section host-keys; cut -d' ' -f1,2 /etc/ssh/ssh_host_*_key.pub
    section sshd-port
    cat /etc/ssh/sshd_config.d/*.conf /etc/ssh/sshd_config | sed -n 's/^[[:space:]]*port[[:space:]=]\+//Ip'
}

probe_traits() {
    section traits
    [ -d /run/systemd/system ] && echo systemd
    has apt-get && echo apt
    [ -e /run/systemd/container ] && echo container
    has ufw && grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf && echo ufw
    [ -d /etc/needrestart/conf.d ] && echo needrestart
    [ -e /etc/cloud/templates/hosts.debian.tmpl ] && grep -qs manage_etc_hosts /etc/hosts &&
        echo cloud-init-hosts
    has mpirun && echo mpirun
    has_pmix && echo pmix
    grep -qs '^[[:space:]]*RemoveIPC' /etc/systemd/logind.conf && echo own-remove-ipc
    is_mounted /var/lib/cluster-data && echo data-disk
    [ -e /etc/slurm/slurm.conf ] && echo slurm-conf
    systemctl is-active --quiet slurmd slurmctld && echo slurm-running
    grep -qs '^[[:space:]]*domains' /etc/sssd/sssd.conf /etc/sssd/conf.d/*.conf && echo sssd
    grep -qs '^# Written by .cluster' /etc/sssd/sssd.conf && echo our-sssd
    ! grep -qs '^# Written by .cluster' /etc/systemd/system/slapd.service && has slapd &&
        systemctl is-active --quiet slapd && echo other-slapd
    grep -qsi '^[[:space:]]*Include.*sshd_config.d/' /etc/ssh/sshd_config && echo sshd-drop-ins
    grep -Eqs '^passwd:.*[[:space:]](ldap|winbind|nis)' /etc/nsswitch.conf && echo name-service
    has_only_listed_keys && echo login-key-is-ours
    grep -qs "^\"$(admin_name)\" " /etc/sudoers.d/cluster &&
        [ "$(sudo -l -U "$(admin_name)" | grep -c '^ *(')" = 1 ] && echo login-sudo-is-ours
    may_suspend && echo may-suspend
    [ -e /run/cluster/reboot ] && echo wants-reboot
    [ -d "$STATE/backups" ] && echo backups
    grep -q '^cluster-backup:' /etc/passwd && echo backup-account
    [ -d "$STATE/accounting" ] && echo accounting-data
    [ -d "$STATE/directory" ] && echo directory-data
    section installed
    dpkg-query -W -f '${db:Status-Status} ${Package}\n' chrony ntpsec openntpd docker-ce \
        'mysql-*client*' 'mysql-*server*' 'percona-*client*' 'percona-*server*' | sed -n 's/^installed //p'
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
        grep -qs '^IdleAction=\(suspend\|hibernate\|hybrid\)' /etc/systemd/logind.conf /etc/systemd/logind.conf.d/*.conf ||
        return 1
    ! systemctl is-enabled sleep.target suspend.target | grep -q masked &&
        ! grep -qs '^AllowSuspend=no' /etc/systemd/sleep.conf /etc/systemd/sleep.conf.d/*.conf
}

has_only_listed_keys() {
    keys=/etc/ssh/cluster-keys/$(admin_name)
    [ -e "$keys+listed" ] && [ ! -s "$keys" ] && [ ! -s "$keys.kept" ] &&
        ! timeout 5 runuser -u "$(admin_name)" -- test -s "$(admin_home)/.ssh/authorized_keys"
}

probe_accounts() {
    section local-users; cut -d: -f1,3,4,6,7 /etc/passwd
    section login; admin_name
    section renumbering; cat "$STATE/renumbering"
    section users; getent passwd munge slurm "$@" | cut -d: -f1,3,4
    section groups; { cat /etc/group; getent group munge slurm "$@"; } | cut -d: -f1,3
    for account in munge slurm; do
        uid=$(id -u "$account") || continue
        section "processes-of-$account"
        grep -ls "^Uid:	$uid	" /proc/[0-9]*/status | xargs -r sed -n 's/^Name:	//p'
    done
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
        section slurm-installed; slurmd -V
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
    # One card that has fallen off the bus ends the report on all of them.
    for card in $cards; do
        section nvidia-smi; timeout -k 1 5 nvidia-smi -q -x -i "$card" 2>&1
    done
}
