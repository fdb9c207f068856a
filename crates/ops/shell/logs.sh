# shellcheck shell=sh
# Reads logs. Changes nothing.

# read_log SERVICE LINES [-f]
read_log() {
    case $1 in
    slurmctld | slurmd | slurmdbd)
        # A daemon that dies early has only its standard error.
        if [ -z "${3:-}" ] && systemctl is-enabled --quiet "$1" && ! systemctl is-active --quiet "$1"; then
            read_journal "$1" 10
        fi
        read_files "$2" "${3:-}" "/var/log/slurm/$1.log"
        ;;
    munge) read_files "$2" "${3:-}" /var/log/munge/munged.log ;;
    cloud-init) read_files "$2" "${3:-}" /var/log/cloud-init-output.log ;;
    apt) read_files "$2" "${3:-}" "$STATE/apt.log" ;;
    hooks)
        for hook in /var/lib/cluster-hooks/*/*; do
            [ ! -e "$hook/log" ] || read_files "$2" "${3:-}" "$hook/log" | label "$(cat "$hook/name")" &
            [ -n "${3:-}" ] || wait
        done
        wait
        ;;
    database) read_journal cluster-database "$2" "${3:-}" ;;
    directory) read_journal sssd "$2" "${3:-}" --unit slapd ;;
    steward) read_files "$2" "${3:-}" /var/log/cluster-steward.log ;;
    failed-nodes)
        for log in /var/log/cluster-failed/*; do read_files "$2" "" "$log" | label "${log##*/}"; done
        ;;
    config) for file in slurm gres cgroup; do cat "/etc/slurm/$file.conf"; done ;;
    esac 2>/dev/null
}

read_files() { [ ! -e "$3" ] || tail -n "$1" ${2:+-F} "$3"; }

read_journal() {
    unit=$1 lines=$2 follow=${3:-}
    shift "$(($# < 3 ? $# : 3))"
    journalctl --quiet --no-pager --output short-iso --lines "$lines" ${follow:+--follow} --unit "$unit" "$@"
}

label() { while IFS= read -r line; do printf '%s: %s\n' "$1" "$line"; done; }

# show_logs LINES SERVICE...
show_logs() {
    count=$1
    shift
    for service in "$@"; do
        section "log $service"; read_log "$service" "$count" | tail -c 2000000
    done
}

# follow_logs LINES SERVICE...: until the connection ends.
follow_logs() {
    count=$1
    shift
    for service in "$@"; do read_log "$service" "$count" -f | label "$service" & done
    cat <&3 >/dev/null
    end_children $$
}

end_children() {
    children=$(grep -ls "^PPid:	$1\$" /proc/[0-9]*/status | cut -d/ -f3)
    for child in $children; do
        (end_children "$child")
        kill "$child" 2>/dev/null
    done
}

# What to blot out.
show_secrets() {
    section secrets
    base64 -w0 /etc/munge/munge.key; echo
    od -An -v -tx1 /etc/munge/munge.key | tr -d ' \n'; echo
    sed -n 's/^StoragePass=//p' /etc/slurm/slurmdbd.conf
    cat /etc/slurm/cluster-mail-password
    sed -n 's/^url = //p' /etc/slurm/cluster-alerts-*
    sed -n 's/^ldap_default_authtok = //p' /etc/sssd/sssd.conf
} 2>/dev/null
