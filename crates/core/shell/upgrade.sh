# shellcheck shell=sh disable=SC2154 # packages.sh sets $log.
# `node upgrade`: all of a host's packages. Like an installation, it never removes one.

SLURM_UNITS='slurmdbd slurmctld slurmd'

installed_version() { dpkg-query -W -f '${Version}' "$1" 2>/dev/null || true; }

offered_version() { apt-cache policy "$1" | sed -n 's/^ *Candidate: //p'; }

slurm_packages() { dpkg-query -W -f '${db:Status-Status} ${source:Package} ${Package}\n' | sed -n 's/^installed slurm-wlm //p'; }

# is_slurm_ahead VERSION: whether apt offers a slurmd that is newer than that slurmctld.
is_slurm_ahead() {
    offered=$(offered_version slurmd)
    [ "$offered" != "$(installed_version slurmd)" ] && dpkg --compare-versions "$offered" gt "$1"
}

show_slurm_version() { section slurm-version; installed_version slurmctld; }

update_lists() {
    prepare_apt
    patiently apt-get update || true
    section update-errors; grep '^E:\|^W: Failed' "$log" || true
}

# list_updates CONTROLLER_VERSION
list_updates() {
    section upgrade-trial; apt-get --simulate --no-install-recommends --with-new-pkgs upgrade
    section slurm-packages; slurm_packages
    section slurm-offered; offered_version slurmctld
    ! is_slurm_ahead "$1" || section slurm-ahead
    [ -z "$(ls /var/lib/dpkg/updates)$(dpkg --audit)" ] || section half-done
    [ ! -e "$STATE/slurm-upgrade-unfinished" ] || section slurm-half-done
    show_reboot_due
}

show_reboot_due() {
    booted_at=$(sed -n 's/^btime //p' /proc/stat)
    # A container shares its machine's boot, and /run is as old as its own.
    [ ! -e /run/systemd/container ] || booted_at=$(stat -c %Y /run/systemd/container)
    if [ -e /run/reboot-required ] || [ -e /run/cluster/reboot ] || [ -e /run/cluster-health/xid ] ||
        [ -n "$(find /boot -maxdepth 1 -name 'vmlinuz-*' -newerct "@$booted_at" 2>/dev/null)" ] ||
        { has nvidia-smi && timeout -s KILL 60 nvidia-smi -L 2>&1 | grep -q 'version mismatch'; }; then
        section reboot-due
    fi
}

# upgrade_packages CONTROLLER_VERSION DRIVER_PATTERN: no slurmd may be newer than the controller.
upgrade_packages() {
    prepare_apt
    finish_dpkg
    preferences=/run/cluster/preferences
    { cat /etc/apt/preferences 2>/dev/null || true; } >"$preferences"
    if is_slurm_ahead "$1"; then
        # shellcheck disable=SC2016
        slurm_packages | xargs dpkg-query -W -f '\nPackage: ${Package}\nPin: version ${Version}\nPin-Priority: 1001\n' >>"$preferences"
    fi
    driver=$2
    set -- --with-new-pkgs -o "Dir::Etc::Preferences=$preferences" upgrade
    # Noted first, so that a run which is cut short does not forget it.
    ! apt-get --simulate "$@" | grep -Eq "^Inst ($driver)" || ! has nvidia-smi || : >/run/cluster/reboot
    change_packages "$@" || fail "$(explain_apt)"
    require_driver_module
    show_reboot_due
}

# A reboot into a kernel with no module would leave the node without its GPUs.
require_driver_module() {
    newest=$(find /boot -maxdepth 1 -name 'vmlinuz-*' -printf '%f\n' 2>/dev/null | sort -V | sed -n '$s/^vmlinuz-//p')
    [ -n "$newest" ] && has nvidia-smi || return 0
    ! has_driver_module '*' || has_driver_module "$newest" ||
        fail "the new kernel $newest has no NVIDIA module, so it is not booted"
}

has_driver_module() { [ -n "$(find /lib/modules/ -path "/lib/modules/$1/*" \( -name 'nvidia.ko*' -o -name 'nvidia-current*.ko*' \) -print -quit 2>/dev/null)" ]; }

# The packages would restart their daemons in any order, and Slurm needs this one. Running jobs go on.
upgrade_slurm() {
    require_saveable_state
    prepare_apt
    : >"$STATE/slurm-upgrade-unfinished"
    trap allow_restarts EXIT
    trap 'exit 1' HUP PIPE TERM
    for unit in $SLURM_UNITS; do
        mkdir -p "/run/systemd/system/$unit.service.d"
        printf '[Unit]\nRefuseManualStart=yes\nRefuseManualStop=yes\n' >"/run/systemd/system/$unit.service.d/cluster-upgrade.conf"
    done
    systemctl daemon-reload
    finish_dpkg
    # shellcheck disable=SC2046 # Package names have no spaces.
    change_packages install --only-upgrade $(slurm_packages) || fail "$(explain_apt)"
    allow_restarts
    for unit in $SLURM_UNITS; do
        ! systemctl is-enabled --quiet "$unit" 2>/dev/null || start_service "$unit"
    done
    rm "$STATE/slurm-upgrade-unfinished"
}

allow_restarts() {
    trap - EXIT
    rm -f /run/systemd/system/slurm*.service.d/cluster-upgrade.conf
    systemctl daemon-reload
}
