# shellcheck shell=sh
# The functions that every script has.

STATE=/var/lib/cluster
# The digest of each file as we left it. On the root disk, since it is true of one machine only.
# shellcheck disable=SC2034
WRITTEN=/var/cache/cluster-written

# Begins a named part of the answer. The mark is random and reaches no process list, so no text of a
# user's, such as a job's name or a log line, can begin one.
section() { printf '\n%s%s\n' "${SECTION_MARK:-}" "$1"; }

fail() { echo "$1" >&2 && exit 1; }

has() { command -v "$1" >/dev/null; }

# show_state NAME: the record or the manifest, if this host has one.
show_state() {
    [ -e "$STATE/$1.json" ] || return 0
    section "$1"
    cat "$STATE/$1.json" || exit 1
}

show_source() { section source; base64 -w0 "$STATE/sources/${1##*/}" || true; }

show_record() { show_state record; show_state urls; }

# recent_errors DAEMON: without those that a healthy Slurm logs at every start.
recent_errors() {
    tail -n 200 "/var/log/slurm/$1.log" 2>/dev/null | grep 'error\|fatal' |
        grep -iv 'pmix\|plugstack\|MailProg\|Resource spec\|state file\|state save file' | tail -n 6
}

free_kib() { df --output=avail -k "$1" | tail -n 1 | tr -d ' '; }

# require_room DIRECTORY [PATH...]: for a copy of the paths, and a little more.
require_room() {
    room_in=$1
    shift
    needed=$({ [ $# = 0 ] || du -skH "$@" 2>/dev/null || true; } | awk '{ sum += $1 } END { print sum + 1024 }')
    [ -w "$room_in" ] || fail "$room_in is on a read-only disk"
    [ "$(free_kib "$room_in")" -ge "$needed" ] ||
        fail "No space left: $room_in needs $((needed / 1024)) MiB, and has $(($(free_kib "$room_in") / 1024))"
}

# A slurmctld that can't save its state comes back with an older one, and kills the jobs that that lacks.
require_saveable_state() {
    systemctl is-active --quiet slurmctld || return 0
    saved_in=$(sed -n 's/^StateSaveLocation=//p' /etc/slurm/slurm.conf)
    [ -d "$saved_in" ] || return 0
    (require_room "$saved_in" "$saved_in"/*_state) || fail "slurmctld can't save its state, so it is left running"
}

# wait_until SECONDS COMMAND...
wait_until() {
    give_up_at=$(($(date +%s) + $1))
    shift
    until "$@"; do
        [ "$(date +%s)" -lt "$give_up_at" ] || return 1
        sleep 0.1
    done
}

# shellcheck disable=SC2034
use_content() { content=$1; }
