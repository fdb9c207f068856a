# shellcheck shell=sh
# What the controller's timer runs.

# take_backup FORMAT STATE_DIRECTORY NAME ID KEEP [RECIPIENT...]
take_backup() {
    format=$1 slurm_state=$2 name=$3 id=$4 keep=$5
    shift 5
    # An admin's run may have its own backup in the usual place.
    stage=$stage-scheduled
    umask 077
    # Whoever can open the lock can hold it.
    mkdir -p /run/cluster
    chmod 700 /run/cluster
    exec 8>>/run/cluster/cluster.lock
    # A run can wait for jobs for days, and the backups must go on.
    ! flock -w 600 8 || echo 'the scheduled backup' >/run/cluster/cluster.lock
    mkdir -p "$STATE/backups"
    cd "$STATE/backups" || return
    trap 'rm -f "$STATE/backups/.plain" "$STATE/backups/.encrypted"' EXIT
    require_room . "$slurm_state" "$STATE/accounting" "$STATE/directory" "$STATE/sources"
    require_daemons
    (make_backup "$format" "$slurm_state" >.plain)
    exec 8>&-
    gzip --test <.plain
    newest=$name-$(date -u +%Y-%m-%dT%H-%M-%SZ)-$id.tar.gz made=.plain
    if [ $# -gt 0 ]; then
        printf '%s\n' "$@" | age --recipients-file - --output .encrypted .plain
        newest=$newest.age made=.encrypted
    fi
    sync "$made"
    mv "$made" "$newest"
    cksum "$newest" >.newest
    keep_newest "$keep" "$newest"
}

# A daemon that does not run may have damaged data, whose copies would push out the good ones.
require_daemons() {
    for unit in slurmctld cluster-database slapd; do
        grep -qF "\"$unit\"" "$STATE/manifest.json" || continue
        wait_until 60 systemctl is-active --quiet "$unit" || fail "$unit is not running, so its data may be damaged, and no backup is made"
    done
}

# copy_backup ADDRESS PORT
copy_backup() {
    : >.copy-failed
    size=$(stat -c %s "$newest")
    ssh -F none -T -i "$STATE/backup-key" -o BatchMode=yes -o ConnectTimeout=20 -o ServerAliveInterval=20 \
        -o "UserKnownHostsFile=$STATE/backup-known-hosts" -o HostKeyAlias=backups -o StrictHostKeyChecking=yes \
        -p "$2" "cluster-backup@$1" "$size $newest" <"$newest" 2>>.copy-failed
    rm .copy-failed
}

# receive_backup KEEP: all that the controller's key can do on the other node.
receive_backup() {
    size=${SSH_ORIGINAL_COMMAND%% *} name=${SSH_ORIGINAL_COMMAND#* }
    case $size in '' | *[!0-9]*) exit 1 ;; esac
    case $name in [!a-z0-9]* | *[!A-Za-z0-9_.-]*) exit 1 ;; *.tar.gz | *.tar.gz.age) ;; *) exit 1 ;; esac
    umask 077
    cd /var/lib/cluster-backups/received || return
    trap 'rm -f .part' EXIT
    # The node's own jobs need its disk too.
    [ "$(free_kib .)" -gt $((size / 512 + 1024)) ] || fail 'its disk is too full'
    head -c "$size" <&3 >.part
    [ "$(stat -c %s .part)" = "$size" ]
    sync .part
    ln .part "$name"
    keep_newest "$1" "$name"
}

# keep_newest COUNT NEWEST: in the working directory. A cluster that was made anew has another id, and
# never deletes the old cluster's backups. The names that an older release gave have no id.
keep_newest() {
    id=${2##*Z}
    find . -maxdepth 1 -name "${2%-????-??-??T*}-????-??-??T*" \( -name "*Z${id%%.*}.tar.gz*" -o -name '*Z.tar.gz*' \) ! -name "$2" \
        -printf '%T@ %f\n' | sort -rn | tail -n "+$1" | cut -d' ' -f2- | xargs -r rm -f --
}
