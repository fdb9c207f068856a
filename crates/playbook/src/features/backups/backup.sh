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
    ! systemctl is-active --quiet slurmctld || save_queue "$2"
    printf '{ "format": %s, "made": "%s" }\n' "$1" "$(date -u '+%F %T UTC')" >backup.json
    cp -aH "$STATE/record.json" /etc/munge/munge.key .
    for path in "$STATE/people.json" "$STATE/urls.json" "$STATE/revisions.json" "$STATE/sources" /etc/ldap/cluster-key.pem; do
        [ ! -e "$path" ] || cp -aH "$path" .
    done
    [ ! -d "$STATE/spending" ] || flock /run/cluster/ledger.lock cp -aH "$STATE/spending" .
    wait_until 60 copy_slurm_state "$2"
    check_copy
    [ ! -d "$STATE/directory" ] || wait_until 60 copy_unchanged "$STATE/directory" directory
    if [ -d "$STATE/accounting" ]; then
        pause_active slurmdbd cluster-database
        cp -aH "$STATE/accounting" .
        start_paused_services
    fi
    tar -cz -C "$stage" cluster-backup
}

# save_queue STATE_DIRECTORY: slurmctld leaves some changes unsaved for minutes, such as a cancelled array.
# It saves within 5 s of any request to requeue, so this asks for a job that can't exist.
save_queue() {
    begun=$(date +%s)
    # The saved time then tells every job that started earlier from those that start later.
    wait_until 2 is_past "$begun"
    for _ in 1 2 3 4; do
        timeout 20 scontrol requeue 67108864 >/dev/null 2>&1 || true
        wait_until 8 is_saved_after "$1" "$begun" || continue
        # The nodes' states and the reservations are written just after the queue.
        sleep 0.5
        return 0
    done
    fail 'slurmctld does not save its queue, so a backup would have an old one'
}

is_past() { [ "$(date +%s)" -gt "$1" ]; }

# The time is in the header of job_state, in every supported release.
is_saved_after() { [ "$(od -An -j23 -N8 --endian=big -tu8 "$1/job_state" 2>/dev/null || echo 0)" -gt "$2" ]; }

# Checks the copy in the working directory, so that a damaged one never counts as a backup.
check_copy() {
    for file in record.json people.json urls.json; do
        [ ! -e "$file" ] || { is_json "$file" && grep -q '"format"' "$file"; } || fail "$STATE/$file is damaged, so no backup is made"
    done
    [ "$(stat -c %s munge.key)" -ge 32 ] || fail 'the munge key is damaged, so no backup is made'
    head -c 21 state/job_state | grep -aq PROTOCOL_VERSION || fail "Slurm's saved queue is missing or damaged, so no backup is made"
}

# is_json FILE: shrinks each value to `s` or `v`, from the inside out. Every Debian and Ubuntu has this much of Perl.
is_json() {
    perl -e 'undef $/; $_ = <STDIN>; s/\\./_/g; s/"[^"\0-\37]*"/s/g; s/-?\d[\d.eE+-]*|true|false|null/v/g; s/\s+//g;
        1 while s/\{(?:s:[sv](?:,s:[sv])*)?\}|\[(?:[sv](?:,[sv])*)?\]/v/g; exit($_ ne "v")' <"$1"
}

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

show_backup() { cat "$1"; }
