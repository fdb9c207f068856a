# shellcheck shell=sh disable=SC2154 # backup.sh sets $stage.
# Puts a backup in place. All that needs room is done before a daemon stops.

list_backups() {
    section backups
    find "$STATE/backups" /var/lib/cluster-backups/received -maxdepth 1 -type f -name '*.tar.gz*' -printf '%T@ %p\n' 2>/dev/null || true
}

# unpack_backup BYTES: from the real standard input.
unpack_backup() {
    rm -rf --one-file-system "$stage"
    mkdir -m 700 "$stage"
    section ready
    # The complaints are kept in memory, since the disk may be full.
    words=$(head -c "$1" <&3 | {
        tar -xz --no-same-owner -C "$stage" cluster-backup 2>&1 || echo 'It could not be unpacked.'
        cat >/dev/null
    })
    case $words in *'could not be unpacked.') discard_backup && echo "$words" | tail -n 4 >&2 && return 1 ;; esac
}

# show_last_job_id STATE_DIRECTORY: it follows the header of job_state, in every supported release.
show_last_job_id() {
    section last-job-id
    [ ! -e "$1/job_state" ] || od -An -j31 -N4 --endian=big -tu4 "$1/job_state"
}

show_next_job_id() {
    section next-job-id
    ! systemctl is-active --quiet slurmctld || timeout 20 scontrol show config | sed -n 's/^NEXT_JOB_ID *= //p'
}

discard_backup() { rm -rf --one-file-system "$stage" "$STATE"/*.part /var/lib/slurm/*.part; }

# stage_data NAME PATH OWNER: copies it to PATH.part.
stage_data() {
    [ -e "$stage/cluster-backup/$1" ] || return 0
    mkdir -p "${2%/*}"
    rm -rf --one-file-system "$2.part"
    require_room "${2%/*}" "$stage/cluster-backup/$1"
    cp -aT "$stage/cluster-backup/$1" "$2.part"
    chown -hR "$3:$3" "$2.part"
    sync -f "$2.part"
}

save_program() { write_file "$1" root 644; }

# save_evidence STATE_DIRECTORY: for after-restore.sh. It moves with the queue that it is about.
save_evidence() {
    rm -f "$1/restored-jobs" "$1/restored-ends"
    write_file "$1/restored" root 644
}

# replace_staged NAME
replace_staged() { write_file "$stage/cluster-backup/$1" root 400; }

save_people_copy() { write_file "$STATE/people-copy.json" root 600; }

# begin_restore UNIT...: until commit_restore, a failure puts everything back.
begin_restore() {
    set -e
    placed='' suffix=before-restore-$(date +%Y%m%dT%H%M%S)
    trap undo_restore EXIT
    trap 'exit 1' HUP PIPE TERM
    pause_active "$@"
    # One that keeps failing is not active, and would start again meanwhile.
    pause_services "$@"
}

# keep_node_state STATE_DIRECTORY: the drains and reservations that slurmctld has just saved.
keep_node_state() {
    for file in node_state resv_state; do
        [ ! -e "$1/$file" ] || cp -p --remove-destination "$1/$file" "$1.part/$file"
    done
}

# place_data PATH: what is there is moved aside, never deleted.
place_data() {
    [ -e "$1.part" ] || return 0
    if [ -e "$1" ]; then
        mv -T "$1" "$1.$suffix"
        section "aside $1.$suffix"
    fi
    placed="$placed $1"
    mv -T "$1.part" "$1"
}

undo_restore() {
    set +e
    for path in $placed; do
        [ ! -e "$path" ] || mv -T "$path" "$path.part"
        [ ! -e "$path.$suffix" ] || mv -T "$path.$suffix" "$path"
    done
    start_paused_services
}

commit_restore() { trap - EXIT; }

# take_restore_back ASIDE...: after commit_restore, when slurmctld has not taken the backup's state.
take_restore_back() {
    pause_stateful_services
    for aside in "$@"; do
        path=${aside%.before-restore-*}
        rm -rf --one-file-system "$path"
        mv -T "$aside" "$path"
    done
}

# place_key NAME PATH UNIT
place_key() {
    [ -e "$stage/cluster-backup/$1" ] || return 0
    mark_restart "$3"
    use_content "$(base64 -w0 "$stage/cluster-backup/$1")"
    manage_file "$2" root 400
}
