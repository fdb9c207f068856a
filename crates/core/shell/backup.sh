# shellcheck shell=sh
# Backups of the controller. Each is a gzipped tar of one directory, laid out as in $stage.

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
    start_paused_services
    rm -rf --one-file-system "$stage"
}

start_paused_services() {
    # shellcheck disable=SC2086
    [ -z "${paused:-}" ] || systemctl start $paused >&2
    for unit in ${paused:-}; do wait_until 60 has_settled "$unit" || true; done
    paused=
}

# make_backup FORMAT STATE_DIRECTORY: answers with the archive. Files that are copied while their
# daemon runs need not fit together.
make_backup() {
    lock_host >&2
    begin_stage
    for unit in slurmctld slurmdbd cluster-database; do
        ! systemctl is-active --quiet "$unit" || paused="${paused:-} $unit"
    done
    if [ -d "$STATE/directory" ] && systemctl is-active --quiet slapd; then paused="${paused:-} slapd"; fi
    pause_stateful_services
    mkdir "$stage/cluster-backup"
    cd "$stage/cluster-backup" || return
    printf '{ "format": %s, "made": "%s" }\n' "$1" "$(date -u '+%F %T UTC')" >backup.json
    cp -aH "$STATE/record.json" /etc/munge/munge.key .
    cp -aH "$2" state
    for path in "$STATE/people.json" "$STATE/urls.json" "$STATE/accounting" "$STATE/directory" /etc/ldap/cluster-key.pem; do
        [ ! -e "$path" ] || cp -aH "$path" .
    done
    start_paused_services
    tar -cz -C "$stage" cluster-backup
}

# unpack_backup BYTES: from the real standard input.
unpack_backup() {
    rm -rf --one-file-system "$stage"
    mkdir -m 700 "$stage"
    section ready
    head -c "$1" <&3 | {
        tar -xz --no-same-owner -C "$stage" cluster-backup || echo unreadable >"$stage/failed"
        cat >/dev/null
    }
    [ ! -e "$stage/failed" ] || return 1
    section backup; cat "$stage/cluster-backup/backup.json"
    section record; cat "$stage/cluster-backup/record.json"
    [ ! -e "$stage/cluster-backup/people.json" ] || { section people; cat "$stage/cluster-backup/people.json"; }
}

discard_backup() { rm -rf --one-file-system "$stage"; }

# place_data NAME PATH OWNER: what is there is moved aside, never deleted.
place_data() {
    [ -e "$stage/cluster-backup/$1" ] || return 0
    mkdir -p "${2%/*}"
    rm -rf --one-file-system "$2.part"
    cp -aT "$stage/cluster-backup/$1" "$2.part"
    chown -hR "$3:$3" "$2.part"
    sync -f "$2.part"
    if [ -e "$2" ]; then
        aside=$2.before-restore-$(date +%Y%m%dT%H%M%S)
        mv -T "$2" "$aside"
        section "aside $aside"
    fi
    mv -T "$2.part" "$2"
}

# place_key NAME PATH UNIT
place_key() {
    [ -e "$stage/cluster-backup/$1" ] || return 0
    mark_restart "$3"
    use_content "$(base64 -w0 "$stage/cluster-backup/$1")"
    manage_file "$2" root 400
}

place_ledger() { [ -e "$STATE/people.json" ] || place_data people.json "$STATE/people.json" 0; }

place_urls() {
    [ -e "$stage/cluster-backup/urls.json" ] || return 0
    use_content "$(base64 -w0 "$stage/cluster-backup/urls.json")"
    save_urls
}
