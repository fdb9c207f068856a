# shellcheck shell=sh disable=SC2154,SC2016 # snapshot-settings.sh has the variables. Backquotes are text.
# The directories that the snapshots are of.

# use_sources HOMES OTHERS: each is a list of directories. The first have a home for each person.
use_sources() { home_directories=$1 other_directories=$2; }

is_on_own_disk() {
    [ -d "$1" ] || return 1
    case $(timeout 20 stat -f -c %T "$1") in '' | nfs* | cifs | smb* | lustre) return 1 ;; esac
}

# Lines for the report, about how things are now. Anyone can run it.
describe_sources() {
    [ ! -e "$SNAPSHOTS/restoring" ] || { echo '!paused no snapshot is taken until the homes have been brought back' && return; }
    for directory in $home_directories $other_directories; do
        source=$(realpath -m "$directory")
        # Whoever may not look there can't tell.
        [ -x "$source" ] || { [ ! -e "$source" ] && [ -x "${source%/*}/" ]; } || continue
        if grep -qsxF "$source" "$SNAPSHOTS/marked" && [ ! -d "$source/$ORIGINAL" ]; then
            echo "!paused no snapshot is taken, since $directory has lost its mark, $ORIGINAL, as when its disk is new or not mounted"
        elif ! is_on_own_disk "$source"; then
            case " $other_directories " in *" $directory "*) echo "!incomplete the snapshots lack $directory, which is no directory on a disk of $server" ;; esac
        fi
    done
}

# Writes `sources`. A home can be a link to another disk.
list_sources() {
    for directory in $home_directories $other_directories; do
        ! is_on_own_disk "$directory" || realpath "$directory"
    done >sources.new
    for directory in $home_directories; do
        find -H "$directory" -mindepth 1 -maxdepth 1 -type l -user root -exec realpath -q {} + 2>/dev/null | grep -x '/[A-Za-z0-9/._@+-]\+' |
            while read -r source; do ! is_on_own_disk "$source" || echo "$source"; done
    done | within_sources sources.new false >linked
    sort -u sources.new linked >sources
    [ -s sources ] || note_failure "none of the homes is on a disk of $server"
}

# within_sources FILE true|false: passes on the paths that are, or are not, inside a directory that FILE lists.
within_sources() {
    awk -v list="$1" -v wanted="$2" 'BEGIN { while ((getline source <list) > 0) sources[source "/"] }
        { inside = "false"; for (source in sources) if (index($0, source) == 1) inside = "true" } inside == wanted'
}

# One pattern for each mount that is not of a local disk. People can name those, as with sshfs.
foreign_mounts() {
    perl -ane 'next if $F[2] =~ /^(ext\d|xfs|btrfs|zfs|f2fs|bcachefs|overlay|autofs|fuse\.mergerfs|fuseblk)$/;
        $_ = $F[1]; s/\\(\d{3})/chr oct $1/ge; s/([\\*?\[\]])/\\$1/g; s/[\n\r\t]/[^!-~]/g; s/ /[ ]/g; s/\$/\$\$/g; print "$_\n"' /proc/self/mounts |
        within_sources sources true
}
