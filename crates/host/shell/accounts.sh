# shellcheck shell=sh
# The munge and slurm accounts.

# ensure_account NAME ID DIRECTORY...: an empty ID leaves the choice to the host.
# Files change hands before the account does, so a second run still knows the old id.
ensure_account() {
    name=$1 id=$2
    shift 2
    old_gid=$(getent group "$name" | cut -d: -f3)
    old_uid=$(getent passwd "$name" | cut -d: -f3)
    home=$(getent passwd "$name" | cut -d: -f6)
    if [ -d "$home" ] && [ "$(stat -c %U "$home")" = "$name" ]; then set -- "$@" "$home"; fi

    if [ -z "$old_gid" ]; then
        groupadd --system ${id:+--gid "$id"} "$name"
    elif [ "$old_gid" != "${id:-$old_gid}" ]; then
        hand_over ":$old_gid" ":$id" "$@"
        groupmod --gid "$id" "$name"
    fi

    if [ -z "$old_uid" ]; then
        useradd --system ${id:+--uid "$id"} --gid "$name" --no-create-home --no-log-init \
            --home-dir /nonexistent --shell /usr/sbin/nologin "$name"
    elif [ "$old_uid" != "${id:-$old_uid}" ]; then
        systemctl stop "user@$old_uid.service"
        hand_over "$old_uid" "$id" "$@"
        usermod --uid "$id" --gid "$name" "$name"
    else
        usermod --gid "$name" "$name"
    fi
}

# hand_over OLD NEW DIRECTORY...
hand_over() {
    from=$1 to=$2
    shift 2
    for directory in "$@"; do
        [ ! -d "$directory" ] || chown -hR --from="$from" "$to" "$directory"
    done
}
