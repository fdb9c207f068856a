# shellcheck shell=sh
# Reads logs. Changes nothing.

# read_log LINES -f|'' KIND PLACE...
read_log() {
    count=$1 follow=$2 kind=$3
    shift 3
    case $kind in
    daemon)
        # A daemon that dies early has only its standard error.
        if [ -z "$follow" ] && systemctl is-enabled --quiet "$1" && ! systemctl is-active --quiet "$1"; then
            read_journal 10 "$1"
        fi
        read_file "$count" "$follow" "/var/log/slurm/$1.log"
        ;;
    file) read_file "$count" "$follow" "$1" ;;
    journal) read_journal "$count" "$@" ;;
    hooks)
        for hook in "$1"/*/*; do
            [ ! -e "$hook/log" ] || read_file "$count" "$follow" "$hook/log" | label "$(cat "$hook/name")" &
            [ -n "$follow" ] || wait
        done
        wait
        ;;
    directory) for log in "$1"/*; do read_file "$count" "" "$log" | label "${log##*/}"; done ;;
    whole) cat "$@" ;;
    esac 2>/dev/null
}

read_file() { [ ! -e "$3" ] || tail -n "$1" ${2:+-F} "$3"; }

# read_journal LINES UNIT [UNIT]
read_journal() {
    journalctl --quiet --no-pager --output short-iso --lines "$1" ${follow:+--follow} --unit "$2" ${3:+--unit "$3"}
}

label() { while IFS= read -r line; do printf '%s: %s\n' "$1" "$line"; done; }

# show_log_of NAME LINES KIND PLACE...
show_log_of() {
    section "log $1"
    count=$2
    shift 2
    read_log "$count" '' "$@" | tail -c 2000000
}

# follow_log NAME LINES KIND PLACE...: until await_hangup ends it.
follow_log() {
    name=$1 count=$2
    shift 2
    read_log "$count" -f "$@" | label "$name" &
}

await_hangup() {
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
} 2>/dev/null

# show_password FILE PREFIX: adds to that section.
show_password() { sed -n "s/^$2//p" "$1" 2>/dev/null; }
