# shellcheck shell=sh disable=SC2154 # packages.sh sets $log.
# `node upgrade`: all of a host's packages. It removes none but the NVIDIA modules of older kernels.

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

# keep_kernels_back KERNELS: writes apt's preferences to $preferences, with none of these kernels allowed.
keep_kernels_back() {
    preferences=/run/cluster/preferences
    { cat /etc/apt/preferences 2>/dev/null || true; } >"$preferences"
    for kernel in $1; do
        printf '\nPackage: linux-image-%s linux-image-unsigned-%s linux-image-%s-unsigned\nPin: version *\nPin-Priority: -1\n' \
            "$kernel" "$kernel" "$kernel"
    done >>"$preferences"
}

simulate() { apt-get --simulate --no-install-recommends -o APT::Cmd::Pattern-Only=true "$@"; }

# list_updates CONTROLLER_VERSION KEPT_KERNELS
list_updates() {
    keep_kernels_back "$2"
    section upgrade-trial; simulate --with-new-pkgs -o "Dir::Etc::Preferences=$preferences" upgrade
    ! has nvidia-smi || show_kernels
    section slurm-packages; slurm_packages
    section slurm-offered; offered_version slurmctld
    ! is_slurm_ahead "$1" || section slurm-ahead
    [ -z "$(ls /var/lib/dpkg/updates)$(dpkg --audit)" ] || section half-done
    [ ! -e "$STATE/slurm-upgrade-unfinished" ] || section slurm-half-done
    show_reboot_due
}

# try_packages PACKAGE...: what it would do to install those of them that apt has.
try_packages() {
    offered=$(for name in "$@"; do offered_version "$name" | grep -qv '(none)' && echo "$name"; done || true)
    section offered; echo "$offered"
    section trial
    # shellcheck disable=SC2086 # Package names have no spaces.
    simulate install $offered 2>&1 || section refused
}

show_reboot_due() {
    booted_at=$(sed -n 's/^btime //p' /proc/stat)
    # A container shares its machine's boot, and /run is as old as its own.
    [ ! -e /run/systemd/container ] || booted_at=$(stat -c %Y /run/systemd/container)
    if [ -e /run/reboot-required ] || [ -e /run/cluster/reboot ] ||
        [ -n "$(find /run/cluster-health -name xid -o -name 'xid-action.*' 2>/dev/null)" ] ||
        [ -n "$(find /boot -maxdepth 1 -name 'vmlinuz-*' -newerct "@$booted_at" 2>/dev/null)" ] ||
        { has nvidia-smi && timeout -s KILL 60 nvidia-smi -L 2>&1 | grep -q 'version mismatch'; }; then
        section reboot-due
    fi
}

# install_first REMOVABLE PACKAGE...: a kernel's NVIDIA module with all that it needs, in one transaction.
install_first() {
    prepare_apt
    finish_dpkg
    removable=$1
    shift
    # Another apt may have run since the trial.
    for name in $(simulate install "$@" | sed -n 's/^Remv \([^ ]*\).*/\1/p'); do
        case " $removable " in *" $name "*) ;; *) fail "apt would now remove $name too, so nothing is installed" ;; esac
    done
    : >/run/cluster/reboot
    # Marked so, they go with their kernel in `apt autoremove`.
    change_packages -o APT::Get::Remove=true --mark-auto install "$@" || fail "$(explain_apt)"
}

# upgrade_packages CONTROLLER_VERSION DRIVER_PATTERN KEPT_KERNELS: no slurmd may be newer than the controller.
upgrade_packages() {
    prepare_apt
    finish_dpkg
    keep_kernels_back "$3"
    if is_slurm_ahead "$1"; then
        # shellcheck disable=SC2016
        slurm_packages | xargs dpkg-query -W -f '\nPackage: ${Package}\nPin: version ${Version}\nPin-Priority: 1001\n' >>"$preferences"
    fi
    driver=$2
    set -- --with-new-pkgs -o "Dir::Etc::Preferences=$preferences" upgrade
    # Noted first, so that a run which is cut short does not forget it.
    ! simulate "$@" | grep -Eq "^Inst ($driver)" || ! has nvidia-smi || : >/run/cluster/reboot
    change_packages "$@" || fail "$(explain_apt)"
    require_driver_module
    show_reboot_due
}

# Only an installation shows whether DKMS can build a module. A reboot would leave the node without its GPUs.
require_driver_module() {
    newest=$(installed_kernels | tail -n 1)
    [ -n "$newest" ] && has nvidia-smi && [ -n "$(kernels_with_module)" ] || return 0
    kernels_with_module | grep -qxF "$newest" || fail "the new kernel $newest has no NVIDIA module, so it is not booted"
}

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
