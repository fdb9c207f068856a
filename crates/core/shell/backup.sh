# shellcheck shell=sh
# Makes a backup of the controller: a gzipped tar of one directory, laid out as in $stage.

stage=/var/tmp/cluster-backup

begin_stage() {
    set -e
    rm -rf --one-file-system "$stage"
    # Fails if someone else has made it meanwhile.
    mkdir -m 700 "$stage"
    trap end_stage EXIT
    trap 'exit 1' HUP PIPE TERM
}

end_stage() {
    rm -rf --one-file-system "$stage"
    start_paused_services
}

start_paused_services() {
    # shellcheck disable=SC2086
    [ -z "${paused:-}" ] || systemctl start $paused >&2
    for unit in ${paused:-}; do wait_until 60 has_settled "$unit" || true; done
    paused=
}

# pause_active UNIT...: start_paused_services starts them again.
pause_active() {
    for unit in "$@"; do
        systemctl is-active --quiet "$unit" || continue
        paused="${paused:-} $unit"
        systemctl stop "$unit"
    done
}

# make_backup FORMAT STATE_DIRECTORY: answers with the archive. slurmctld and slapd go on answering.
# The database stops for its copy, and slurmctld keeps what it has to tell it meanwhile.
make_backup() {
    lock_host >&2
    require_saveable_state
    require_room "${stage%/*}" "$2" "$STATE/accounting" "$STATE/directory" "$STATE/sources" "$STATE/spending"
    [ ! -d "$STATE/accounting" ] || require_room "$STATE/accounting"
    begin_stage
    mkdir "$stage/cluster-backup"
    cd "$stage/cluster-backup" || return
    : >begun
    # slurmctld saves a change within 5 s, and saves nothing while nothing changes.
    ! systemctl is-active --quiet slurmctld || wait_until 7 is_newer "$2/job_state" begun || true
    rm begun
    printf '{ "format": %s, "made": "%s" }\n' "$1" "$(date -u '+%F %T UTC')" >backup.json
    cp -aH "$STATE/record.json" /etc/munge/munge.key .
    for path in "$STATE/people.json" "$STATE/urls.json" "$STATE/revisions.json" "$STATE/sources" /etc/ldap/cluster-key.pem; do
        [ ! -e "$path" ] || cp -aH "$path" .
    done
    [ ! -d "$STATE/spending" ] || flock /run/cluster/ledger.lock cp -aH "$STATE/spending" .
    wait_until 60 copy_slurm_state "$2"
    [ ! -d "$STATE/directory" ] || wait_until 60 copy_unchanged "$STATE/directory" directory
    if [ -d "$STATE/accounting" ]; then
        pause_active slurmdbd cluster-database
        cp -aH "$STATE/accounting" .
        start_paused_services
    fi
    tar -cz -C "$stage" cluster-backup
}

is_newer() { [ -n "$(find "$1" -newer "$2" 2>/dev/null)" ]; }

# slurmctld replaces each file whole. The jobs' scripts come last, so that no job in the copy lacks its own.
copy_slurm_state() {
    rm -rf state
    mkdir state
    find -H "$1" -maxdepth 1 -type f ! -name '*.new' -exec cp -a -t state {} + || return 1
    [ -e state/job_state ] || [ ! -e state/job_state.old ] || return 1
    tar -c -C "$1" --warning=none --ignore-failed-read --exclude './*_state*' --exclude '*.new' . | tar -x -C state --skip-old-files
}

# copy_unchanged DIRECTORY COPY: fails if it was written to meanwhile.
copy_unchanged() {
    rm -rf "$2"
    cp -aHT "$1" "$2" && diff -r --exclude lock.mdb "$1" "$2" >/dev/null
}
