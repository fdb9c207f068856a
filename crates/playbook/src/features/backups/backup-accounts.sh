# shellcheck shell=sh
# The two ends of the way that backups take to another node.

make_backup_key() {
    rm -f "$STATE/backup-key" "$STATE/backup-key.pub"
    ssh-keygen -q -t ed25519 -N '' -C '' -f "$STATE/backup-key"
}

# sshd runs a forced command through the account's shell, and refuses an account that is locked with `!`.
create_backup_account() {
    id cluster-backup >/dev/null 2>&1 ||
        useradd --system --user-group --home-dir /var/lib/cluster-backups --shell /bin/sh --password '*' cluster-backup
}
