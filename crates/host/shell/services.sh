# shellcheck shell=sh
# systemd services.

# start_service UNIT: starts it afresh, at boot too, and waits until it works.
start_service() {
    began=$(date +%s)
    [ "$1" != slurmctld ] || require_saveable_state
    [ "$(unit_property "$1" UnitFileState)" = enabled ] || switch_at_boot enable "$1"
    [ "$(unit_property "$1" NeedDaemonReload)" = no ] || mark_reload
    reload_if_due
    case $1 in
    # These two may have tables to make or to convert first.
    slurmdbd | cluster-database) patience=900 ;;
    # With a small TreeWidth, one that relays to nodes that restart too can hang until systemd kills it, after 90 s.
    slurmd) patience=150 ;;
    *) patience=60 ;;
    esac
    if timeout "$patience" systemctl restart "$1" 2>/dev/null &&
        wait_until $((patience / 2)) has_settled "$1" && is_healthy "$1"; then
        rm -f "$STATE/restart/$1"
        [ "$1" != slurmctld ] || rm -f "$STATE/previous/pending"
    else
        explain_service "$1" "$began" >&2
        return 1
    fi
}

# switch_at_boot enable|disable UNIT: left to itself, systemctl would reload three times.
switch_at_boot() {
    SYSTEMCTL_SKIP_SYSV=1 systemctl "$1" --quiet --no-reload "$2"
    mark_reload
}

# A reload takes their GPUs from running Docker containers, so changes share one where they can.
mark_reload() { : >/run/cluster/reload-due; }

reload_if_due() {
    [ -e /run/cluster/reload-due ] || return 0
    systemctl daemon-reload
    rm -f /run/cluster/reload-due
}

enable_service() { switch_at_boot enable "$1"; }

# For a service whose clients would notice a restart. One that is not running stays so.
reload_service() {
    case $1 in
    # Debian 12's unit can't reload, and a restart would end the sessions of a desktop.
    systemd-logind) ! systemctl is-active --quiet "$1" || systemctl kill --kill-whom=main --signal=HUP "$1" ;;
    *) systemctl try-reload-or-restart "$1" ;;
    esac
    rm -f "$STATE/restart/$1"
}

unit_property() { systemctl show --value -p "$2" "$1"; }

has_settled() { ! systemctl is-active --quiet "$1" || is_healthy "$1"; }

is_healthy() {
    systemctl is-active --quiet "$1" || return 1
    case $1 in
    munge) munge -n | unmunge ;;
    slurmctld) is_listening 6817 && timeout 10 scontrol ping | grep 'is UP' ;;
    slurmd) is_listening 6818 ;;
    slurmdbd) is_listening 6819 ;;
    slapd) is_listening 636 && ldapwhoami -Q -Y EXTERNAL -H ldapi:/// ;;
    cluster-proxy) is_listening 3128 ;;
    esac >/dev/null 2>&1
}

is_listening() { grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; }

# explain_service UNIT SINCE
explain_service() {
    journalctl --sync 2>/dev/null || true
    journalctl --quiet --no-pager --output cat --unit "$1" --since "@$2" | tail -n 8
    recent_errors "$1"
}

# Stops the units until start_service starts them again.
pause_services() {
    for unit in "$@"; do
        [ "$(unit_property "$unit" LoadState)" != loaded ] || systemctl stop "$unit"
    done
}

# The controller's daemons that hold data, each before the one that it writes to.
pause_stateful_services() {
    pause_services slurmctld slurmdbd cluster-database
    [ ! -d "$STATE/directory" ] || pause_services slapd
    [ ! -d "$STATE" ] || sync -f "$STATE"
}

resume_stateful_services() {
    for unit in slapd cluster-database slurmdbd slurmctld; do
        ! systemctl is-enabled --quiet "$unit" 2>/dev/null || systemctl start "$unit" || exit 1
    done
}

stop_service() {
    pause_services "$1"
    # With cgroup v2, slurmd leaves a process there so that jobs outlive its restarts.
    [ "$1" != slurmd ] || systemctl stop '*slurmstepd.scope'
    [ "$(unit_property "$1" UnitFileState)" != enabled ] || switch_at_boot disable "$1"
    systemctl reset-failed "$1" 2>/dev/null || true
    rm -f "$STATE/restart/$1"
}
