# shellcheck shell=sh
# Whether the scheduled backups are taken and copied. Changes nothing.

check_backups() {
    section backup-times
    date +%s
    # Before the first one, the time since they were set up.
    stat -c %Y "$STATE"/backups/*.tar.gz* 2>/dev/null || stat -c %Y /usr/local/sbin/cluster-backup
    if cd "$STATE/backups" 2>/dev/null && [ -s .newest ] && read -r sum size name <.newest && [ -e "$name" ]; then
        [ "$(cksum "$name")" = "$sum $size $name" ] || { section backup-damaged; echo "$PWD/$name"; }
    fi
    [ ! -e "$STATE/backups/.copy-failed" ] || systemctl show -p ActiveState cluster-backup | grep -q =activating ||
        { section copy-failed; cat "$STATE/backups/.copy-failed"; }
    ! systemctl is-failed --quiet cluster-backup ||
        { section backup-failed; journalctl --quiet --no-pager --output cat --unit cluster-backup -n 8; }
}
