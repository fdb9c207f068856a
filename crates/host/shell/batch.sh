# shellcheck shell=sh
# The frame around a batch of changes. Every change can be made twice with the same result.

begin_batch() {
    exec 2>&1
    lock_host
}

lock_host() {
    set -e
    mkdir -p /run/cluster
    chmod 700 /run/cluster
    # A run that was killed can leave its batch going, in apt for instance.
    exec 9>/run/cluster/host.lock
    flock -n 9 || {
        note 'waiting for an earlier run to finish'
        flock 9
    }
}

step() { section "step $1"; }

note() { section "note $1"; }

# A mark outlives a killed run, so the restart that a change calls for is never forgotten.
mark_restart() {
    mkdir -p "$STATE/restart"
    for unit in "$@"; do : >"$STATE/restart/$unit"; done
    sync "$STATE/restart"
}

# save_state NAME: the record or the manifest. Neither holds a secret.
save_state() {
    if [ "$1" = record ] && [ "$(tail -n 1 "$STATE/record.json" 2>/dev/null)" = '}' ]; then
        # The record of an earlier release holds the arguments of hooks.
        install -m 600 "$STATE/record.json" "$STATE/record.previous.json"
    fi
    write_file "$STATE/$1.json" root 644
}

save_urls() { write_file "$STATE/urls.json" root 600; }

# save_source DIGEST: a file that a config refers to.
save_source() {
    [ -d "$STATE/sources" ] || mkdir -m 700 "$STATE/sources"
    write_file "$STATE/sources/$1" root 600
}

# save_revisions DIGEST...: those of the files that are still referred to.
save_revisions() {
    write_file "$STATE/revisions.json" root 600
    for source in "$STATE"/sources/*; do
        case " $* " in *" ${source##*/} "*) ;; *) rm -f "$source" ;; esac
    done
}

# forget_host LEFTOVER...
forget_host() {
    remove_program
    rm -f "$STATE/people-copy.json" "$STATE/after-restore"
    rm -rf "$STATE/restart" "$STATE/originals" "$STATE/apt.log" "$STATE/manifest.json" \
        "$STATE/previous" "$STATE"/*-unfinished "$WRITTEN" "$@"
    # Only if the host never got a backup or a snapshot.
    rmdir /var/lib/cluster-backups/.ssh /var/lib/cluster-backups/* /var/lib/cluster-backups 2>/dev/null || true
    remove_state_directory
}

forget_record() {
    for name in backup-key backup-key.pub cloud.json sources revisions.json record.previous.json urls.json record.json; do
        rm -rf "${STATE:?}/$name" "$STATE/$name".before-restore-*
    done
    remove_state_directory
}

remove_state_directory() { [ ! -d "$STATE" ] || rmdir --ignore-fail-on-non-empty "$STATE"; }

allow_peer() { ufw allow from "$1" comment cluster; }

forget_peer() { ! has ufw || ufw delete allow from "$1"; }
