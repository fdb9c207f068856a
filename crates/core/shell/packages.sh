# shellcheck shell=sh
# apt.

install_packages() {
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 APT_LISTCHANGES_FRONTEND=none
    log=$STATE/apt.log
    : >"$log"
    # One broken third-party source fails the update, yet need not keep us from installing.
    patiently apt-get update || grep '^[EW]:' "$log" || true
    # Finishes what a power cut interrupted.
    if [ -n "$(ls /var/lib/dpkg/updates)" ]; then
        patiently dpkg --force-confold --configure -a || tail -n 5 "$log"
    fi
    patiently apt-get install --yes --no-install-recommends --no-remove \
        -o APT::Cmd::Pattern-Only=true -o DPkg::Lock::Timeout=2 -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@" ||
        # apt also fails when it tries again to set up another package, such as a DKMS module.
        { grep -q '^Errors were encountered' "$log" && are_installed "$@"; } || {
        grep '^E:\|^dpkg:\|Depends:' "$log" || tail -n 10 "$log"
        return 1
    }
}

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
        # When DPkg::Lock::Timeout runs out, apt only usually says the first of these too.
        grep -q 'Could not get lock\|Unable to acquire\|locked by another process' "$log" || return 1
        [ "$(date +%s)" -lt "$give_up_at" ] || return 1
        [ -n "$noted" ] || note 'waiting for another apt to finish'
        noted=yes
        sleep 1
    done
}
