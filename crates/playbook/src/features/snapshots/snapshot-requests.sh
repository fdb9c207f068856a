# shellcheck shell=sh
# What `cluster snapshots` asks of a host. `list` and `get` run as the person who asks.

# A run that is under way may have passed the files that the admin has in mind, so this waits for the next.
take_snapshot_now() {
    mkdir -p "$STATE/snapshots"
    : >"$STATE/snapshots/wanted"
    while [ -e "$STATE/snapshots/wanted" ]; do
        systemctl reset-failed cluster-snapshots 2>/dev/null || true
        asked_at=$(date +%s)
        systemctl start cluster-snapshots 2>/dev/null && has_failed=false || has_failed=true
        # A service that can't even begin would never take the request.
        ! "$has_failed" || [ "$(date +%s)" -gt $((asked_at + 1)) ] || break
    done
    "$has_failed" || return 0
    journalctl --sync 2>/dev/null || true
    section snapshot-failure
    journalctl --quiet --no-pager --output cat --unit cluster-snapshots --since "@$asked_at" -t cluster-snapshots | tail -n 8
}

share_snapshot_key() { /usr/local/sbin/cluster-snapshots share-key || exit 1; }

renew_snapshot_report() { /usr/local/sbin/cluster-snapshots run; }

show_snapshot_report() {
    [ -x /usr/local/sbin/cluster-snapshots ] || return 0
    section snapshot-report
    /usr/local/sbin/cluster-snapshots report
}

require_snapshots() { [ -x /usr/local/sbin/cluster-snapshots ] || { section no-snapshots && exit 0; }; }

# put_question VERB [SNAPSHOT PATH]
put_question() { printf '%s\000' "$(id -u)" "$@" | /usr/local/sbin/cluster-snapshots-ask; }

show_snapshot_answer() {
    section answer
    put_question "$@" || exit 1
}

# show_real_path SECTION PATH: in base64, since a name can end with a space. Then what is there, if anything.
show_real_path() {
    # shellcheck disable=SC2088
    case $2 in
    /*) ;;
    '~'*)
        person=${2%%/*}
        home=$(getent passwd -- "$(printf %s "${person#\~}" | grep . || id -u)" | cut -d: -f6)
        set -- "$1" "${home:-$PWD/$person}${2#"$person"}"
        ;;
    *)
        # The person may be in the directory that they have just deleted.
        here=$(readlink /proc/$$/cwd)
        [ -d "$here" ] || here=${here% (deleted)}
        set -- "$1" "$here/$2"
        ;;
    esac
    section "$1"
    realpath -zm -- "$2" | base64 -w0
    [ ! -d "$2" ] || printf ' directory'
}

show_left_out() {
    [ ! -d "$1" ] || [ -r "$1" ] || fail "you can't read $1"
    section left-out
    /usr/local/sbin/cluster-snapshots left-out "$1" | base64 -w0
}

# use_version SNAPSHOT PATH file|dir MODE UID:GID MODIFIED
use_version() { snapshot=$1 path=$2 kind=$3 mode=$4 owner=$5 modified=$6; }

# fetch_version DIRECTORY NAME...: it gets the first name that is free.
fetch_version() {
    directory=$1
    shift
    # The directories above may have been private.
    umask 077
    if [ "$(id -u)" = 0 ] && [ "$directory" = "${path%/*}" ]; then
        # So root leaves no directory of its own in a person's home, or in its place.
        [ -d "$directory" ] || setpriv --reuid "${owner%:*}" --regid "${owner#*:}" --clear-groups mkdir -p "$directory" 2>/dev/null ||
            fail "$directory is gone too; get the whole directory, or name another place with --to"
    fi
    { mkdir -p "$directory" && stage=$(mktemp -d "$directory/.cluster-get-XXXXXX"); } 2>/dev/null ||
        fail "you can't write in $directory, or its disk is full; name another place with --to"
    # From here on, nothing that the directory's owner renames can lead root elsewhere.
    cd "$stage" || exit
    { [ -O . ] && [ "$(pwd -P)" = "$stage" ]; } || fail "$directory has changed meanwhile"
    trap 'chmod -R u+rwX . 2>/dev/null; rm -rf ./version ./failed; rmdir "../${stage##*/}"' EXIT
    trap 'exit 1' HUP INT PIPE TERM
    if [ "$kind" = file ]; then
        put_question dump "$snapshot" "$path" >version
    else
        mkdir version
        { put_question dump "$snapshot" "$path" || : >failed; } |
            tar -x -p --numeric-owner --warning=none --strip-components "$(printf %s "$path" | tr -cd / | wc -c)" -C version
        [ ! -e failed ] || exit 1
    fi
    chown "$owner" version 2>/dev/null || true
    touch -d "$modified" version
    [ "$kind" = dir ] || chmod "$mode" version
    for name in "$@"; do
        if [ "$kind" = dir ]; then
            # A directory can be moved only while its owner may write in it.
            (cd version && mv -nT ../version "../../$name" && [ ! -e "$stage/version" ] && chmod "$mode" .) 2>/dev/null || true
        else
            mv -nT version "../$name" 2>/dev/null || true
        fi
        [ -e version ] || { section fetched && printf %s "$name" | base64 -w0 && return 0; }
    done
    section taken
}
