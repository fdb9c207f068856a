# shellcheck shell=sh disable=SC2154 # common.sh sets $content.
# Files and directories.

# Writes the content to $staged, beside PATH, where only root can read it.
stage_file() {
    [ -d "${1%/*}" ] || mkdir -p "${1%/*}"
    staged=${1%/*}/.${1##*/}.cluster-new
    ! is_there "$staged" || rm -f "$staged"
    (umask 077 && set -C && printf %s "$content" | base64 -d >"$staged")
}

commit_file() {
    sync "$staged"
    mv -fT "$staged" "$1"
    sync "${1%/*}"
}

# write_file PATH OWNER MODE
write_file() {
    stage_file "$1"
    chmod "$3" "$staged"
    chown -h "$2:$2" "$staged"
    # systemd 255 does not notice that a loaded unit has its first drop-in.
    case $1 in /etc/systemd/system*) mark_reload ;; esac
    commit_file "$1"
}

# flat_name PATH: with % for each /. It starts no program, since a batch can write thousands of files.
flat_name() {
    while [ "${1#*/}" != "$1" ]; do set -- "${1%%/*}%${1#*/}"; done
    printf '%s\n' "$1"
}

# manage_file PATH OWNER MODE: as write_file, and a later change by anyone else will show.
manage_file() {
    noted_in=$WRITTEN/$(flat_name "$1")
    [ ! -e "$noted_in" ] || rm -f "$noted_in"
    write_file "$@"
    note_written "$1"
}

# manage_files DIRECTORY OWNER MODE NAME TEXT [NAME TEXT]...: as manage_file, with no process for each file.
manage_files() {
    directory=$1 owner=$2 mode=$3 staging=$1/.cluster-new
    notes=$WRITTEN/$(flat_name "$1/")
    shift 3
    [ -d "$WRITTEN" ] || mkdir -m 700 "$WRITTEN"
    rm -rf --one-file-system "$staging"
    mkdir -m 700 "$staging"
    while [ $# -gt 0 ]; do
        printf %s "$2" >"$staging/$1"
        [ ! -e "$notes$1" ] || rm -f "$notes$1"
        shift 2
    done
    chmod "$mode" "$staging"/*
    chown "$owner:$owner" "$staging"/*
    sync "$staging"/*
    digests=$(sha256sum "$staging"/*)
    mv -ft "$directory" "$staging"/*
    rmdir "$staging"
    sync "$directory"
    printf '%s\n' "$digests" | while read -r digest path; do
        printf '%s  %s\n' "$digest" "$directory/${path##*/}" >"$notes${path##*/}"
    done
}

note_written() {
    [ -d "$WRITTEN" ] || mkdir -m 700 "$WRITTEN"
    sha256sum "$1" >"$WRITTEN/$(flat_name "$1")"
}

keep_edited() {
    [ -d "$STATE/edited" ] || mkdir -m 700 "$STATE/edited"
    [ ! -f "$1" ] || cp -aT "$1" "$STATE/edited/$(flat_name "$1").$(date +%Y%m%dT%H%M%S)"
}

# edit_file PATH DIGEST: for a file that is not ours. It keeps its owner, mode and links.
edit_file() {
    target=$(readlink -f "$1")
    if [ "$(sha256sum <"$target")" != "$2  -" ]; then
        echo "$1 changed while cluster was running; run the command again"
        return 1
    fi
    stage_file "$target"
    chmod --reference="$target" "$staged"
    chown --reference="$target" "$staged"
    commit_file "$target"
}

# Makes the secret at PATH unless there is one, and answers with the one that holds.
ensure_secret() {
    [ -e "$1" ] || write_file "$1" root 400
    section secret; base64 -w0 "$1"
}

# stage_secret PATH OWNER: all that switch_secret needs of the disks.
stage_secret() {
    require_room "$STATE"
    stage_file "$1"
    chmod 400 "$staged"
    chown "$2:$2" "$staged"
    sync "$staged"
}

switch_secret() {
    staged=${1%/*}/.${1##*/}.cluster-new
    rm -f "$WRITTEN/$(flat_name "$1")"
    commit_file "$1"
    note_written "$1"
}

discard_secret() { rm -f "${1%/*}/.${1##*/}.cluster-new"; }

check_slurm_conf() {
    stage_file /run/cluster/slurm.conf
    SLURM_CONF=$staged scontrol show hostnames check >/dev/null
    rm "$staged"
}

# Whoever can swap a directory on the way to PATH could have root write anywhere.
require_safe_place() {
    part=${1%/*}
    while [ -n "$part" ]; do
        if [ -n "$(find "$part" "$part/." -maxdepth 0 \( -uid +999 -o -type d -perm -0002 ! -perm -1000 \) 2>/dev/null)" ]; then
            echo "$part is a person's, or open to all, so root writes nothing under it"
            return 1
        fi
        part=${part%/*}
    done
}

is_there() { [ -e "$1" ] || [ -L "$1" ]; }

keep_original() {
    original=$STATE/originals/$(flat_name "$1")
    if ! is_there "$1" || is_there "$original"; then return 0; fi
    mkdir -p "$STATE/originals"
    chmod 700 "$STATE/originals"
    cp -aT "$1" "$original.part"
    sync "$STATE/originals"
    mv -T "$original.part" "$original"
}

restore_original() {
    original=$STATE/originals/$(flat_name "$1")
    rm -f "$WRITTEN/$(flat_name "$1")"
    case $1 in /etc/systemd/system*) mark_reload ;; esac
    if is_there "$original"; then mv -fT "$original" "$1"; fi
}

remove_file() {
    rm -f "$1" "${1%/*}/.${1##*/}.cluster-new" "$WRITTEN/$(flat_name "$1")"
    case ${1%/*} in
    /etc/systemd/system*)
        case ${1%/*} in *.service.d) [ ! -d "${1%/*}" ] || rmdir --ignore-fail-on-non-empty "${1%/*}" ;; esac
        mark_reload
        ;;
    # SSSD is stopped, but programs would go on finding people in these.
    /etc/sssd) rm -f /var/lib/sss/mc/* /var/lib/sss/db/*_cluster-*.ldb ;;
    /etc/exports.d) exportfs -ra || true ;;
    /etc/ssh/sshd_config.d) reload_service ssh ;;
    /etc/systemd/logind.conf.d) reload_service systemd-logind ;;
    esac
}

# make_directory PATH OWNER MODE
make_directory() {
    is_there "$1" || mkdir -p "$1"
    set_access "$@"
}

# set_access PATH OWNER MODE
set_access() {
    # Some of these lie in directories that a service account can write.
    if [ -L "$1" ] && [ "$(stat -c %u "$1")" != 0 ]; then
        echo "$1 is a link that root did not make"
        return 1
    fi
    # What lies in /run goes when its daemon stops.
    is_there "$1" || return 0
    chown "$2:$2" "$1"
    chmod "00$3" "$1"
}

# set_tree_access PATH OWNER NEEDED READ_ONLY_FOR: a running daemon's files come and go, so only what
# is still wrong afterwards is a failure. chmod follows links, so it runs as the owner.
set_tree_access() {
    chown -hR "$2:$2" "$1" || true
    setpriv --reuid "$2" --regid "$2" --clear-groups chmod -R "$3,$4-w" "$1" || true
    [ -z "$(with_wrong_access "$2" "$3" "$4" "$1")" ]
}

remove_directory() {
    rm -rf --one-file-system "$1"
    case $1 in "$STATE"/* | /var/lib/slurm/*) remove_replaced_data "$1" ;; esac
}

# What restores have moved aside from PATH.
remove_replaced_data() { rm -rf --one-file-system "$1".before-restore-* "$1.part"; }
