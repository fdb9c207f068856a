# shellcheck shell=sh
# apt.

install_packages() {
    prepare_apt
    # One broken third-party source fails the update, yet need not keep us from installing.
    patiently apt-get update || grep '^[EW]:' "$log" || true
    finish_dpkg
    change_packages install "$@" && return 0
    # apt also fails when it tries again to set up another package, such as a DKMS module.
    grep -q '^Errors were encountered' "$log" && are_installed "$@" && return 0
    explain_apt
    return 1
}

# install_driver PACKAGE...: asks for a reboot if the driver does not work at once, as when nouveau has the card.
install_driver() {
    : >"$STATE/driver-unfinished"
    sync "$STATE"
    install_packages "$@"
    has nvidia-smi || fail 'the packages have brought no nvidia-smi'
    timeout -s KILL 120 nvidia-smi -L >/dev/null 2>&1 || : >/run/cluster/reboot
    rm "$STATE/driver-unfinished"
}

prepare_apt() {
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 APT_LISTCHANGES_FRONTEND=none
    log=$STATE/apt.log
    : >"$log"
}

# Finishes what a power cut interrupted.
finish_dpkg() {
    [ -z "$(ls /var/lib/dpkg/updates)" ] || patiently dpkg --force-confold --configure -a || tail -n 5 "$log"
}

# change_packages APT_ARGUMENT...
change_packages() {
    patiently apt-get --yes --no-install-recommends --no-remove \
        -o APT::Cmd::Pattern-Only=true -o DPkg::Lock::Timeout=2 -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
}

explain_apt() { grep '^E:\|^dpkg:\|Depends:' "$log" || tail -n 10 "$log"; }

are_installed() {
    names=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | sed -n 's/^installed //p' | tr ' ,' '\n')
    for package in "$@"; do printf '%s\n' "$names" | grep -qxF "$package" || return 1; done
}

# Waits up to 15 minutes for another apt, such as unattended-upgrades. Output goes to a file, so
# that a lost connection can't stop dpkg halfway.
patiently() {
    give_up_at=$(($(date +%s) + 900))
    noted=
    until "$@" >"$log" 2>&1; do
        # When DPkg::Lock::Timeout runs out, apt sometimes prints only the second of these.
        grep -q 'Could not get lock\|Unable to acquire\|locked by another process' "$log" || return 1
        [ "$(date +%s)" -lt "$give_up_at" ] || return 1
        [ -n "$noted" ] || note 'waiting for another apt to finish'
        noted=yes
        sleep 1
    done
}
