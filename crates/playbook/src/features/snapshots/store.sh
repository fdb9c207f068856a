# shellcheck shell=sh
# The store of the snapshots: all that the sender's key can do where they are kept. It can add, and read what it
# can decrypt. Only this side deletes, by its own rules and its own clock. A store is a directory with:
#   repository/   restic's
#   keys/         copies of the repository's password, each encrypted for some admins' keys

# use_thinning NEWEST DAYS WEEKS MONTHS: how many of each are kept.
use_thinning() { thinning="$*"; }

# serve_store DIRECTORY CLUSTER HAS_ADMIN_KEYS: the request is in SSH_ORIGINAL_COMMAND, and its data on descriptor 3.
serve_store() {
    stores=$1 has_admin_keys=$3
    umask 077
    [ "$(cat "$stores/$2/format" 2>/dev/null || echo 1)" = 1 ] || fail 'a newer release of cluster has made these snapshots'
    case ${SSH_ORIGINAL_COMMAND:-} in
    read)
        cd "$stores/$2" || exit
        # No file can grow.
        ulimit -f 0
        run_rclone <&3
        return
        ;;
    keys)
        [ -d "$stores/$2/repository" ] || return 0
        cd "$stores/$2/keys" || exit
        for key in $(find . -type f -printf '%T@ %f\n' | sort -rn | cut -d' ' -f2); do base64 -w0 "$key" && echo; done
        echo end
        return
        ;;
    key\ *)
        mkdir -p "$stores/$2/keys"
        cd "$stores/$2" || exit
        add_key_copy "${SSH_ORIGINAL_COMMAND#key }"
        return
        ;;
    esac
    { renice -n 19 -p $$ && ionice -c 3 -p $$; } >/dev/null 2>&1 || true
    mkdir -p "$stores/$2/keys"
    cd "$stores/$2" || exit
    take_turn
    measure_store
    case ${SSH_ORIGINAL_COMMAND:-} in
    look) describe_store ;;
    init | import) make_repository ;;
    write) receive_snapshot ;;
    thin) thin_store ;;
    *) fail 'this key can only add and read snapshots' ;;
    esac
}

# By default it would take the room for a whole file before any of that has passed `pass_at_most`.
run_rclone() { rclone --quiet --config /dev/null --local-no-preallocate serve restic --stdio --append-only repository; }

# There is one sender, so an earlier connection is a dead one, and its `pass_at_most` ends when its turn has gone.
take_turn() {
    rm -f turn.*
    exec 7>>lock
    flock -w 600 7 || fail 'the store is still being thinned'
    : >"turn.$$"
    trap 'rm -f "turn.$$"' EXIT
    rm -rf repository.new before.new
    find . -maxdepth 1 -name 'key.*' -mmin +60 -delete
    [ ! -e before ] || undo_writing
    [ ! -d repository/locks ] || find repository/locks -type f -delete
}

# The stores may take a third of the disk, and must leave a tenth of it free. All are KiB.
measure_store() {
    used=$(du -sk "$stores/" | cut -f1)
    # shellcheck disable=SC2046
    set -- $(df -k --output=used,avail . | tail -n 1)
    limit=$((($1 + $2) / 3)) most=$((used + $2 - ($1 + $2) / 10))
    [ "$limit" -le "$most" ] || limit=$((most > 0 ? most : 0))
    # Directories and the ends of files take room too.
    room=$((limit - used > 2048 ? limit - used - 2048 : 0))
}

# The line `repository` has the number of snapshots.
describe_store() {
    printf 'used %s\nlimit %s\nroom %s\n' "$used" "$limit" "$room"
    [ ! -d repository ] || echo "repository $(find repository -path 'repository/snapshots/*' | wc -l)"
    [ ! -e full ] || echo 'full yes'
    for key in keys/*; do echo "key ${key#keys/}"; done
}

# pass_at_most KIB: copies the request's data. If there is more, it leaves the file `full`.
pass_at_most() {
    perl -e '($left, $turn) = @ARGV; $| = 1;
        while (-e $turn) {
            select($ready = "\1", undef, undef, 1) or next;
            $count = sysread(STDIN, $bytes, 1 << 16) or last;
            if (($left -= $count) < 0) { open(FULL, ">full"); last }
            print $bytes;
        }' $(($1 * 1024)) "turn.$$" <&3
}

# add_key_copy NAME: no copy is ever replaced. One in clear goes once there is an encrypted one.
add_key_copy() {
    case $1 in .* | *[!a-z0-9.]*) exit 1 ;; plain | *.age) ;; *) exit 1 ;; esac
    [ "$(find keys -type f | wc -l)" -lt 1000 ] || fail 'the store has too many copies of its key'
    copy=$(mktemp key.XXXXXX)
    trap 'rm -f "$copy"' EXIT
    head -c 65536 <&3 >"$copy"
    [ -s "$copy" ] || exit 1
    sync "$copy"
    [ -e "keys/$1" ] || ln "$copy" "keys/$1"
    [ "$has_admin_keys" = false ] || [ "$1" = plain ] || rm -f keys/plain
}

# The data is the password for `init`, and for `import` a tar of the repository that the sender had for itself.
make_repository() {
    [ ! -e repository ] || fail 'the store has a repository already'
    rm -f full
    mkdir repository.new
    if [ "$SSH_ORIGINAL_COMMAND" = init ]; then
        restic --quiet --no-cache --repo repository.new init --repository-version 2 <&3
    elif ! pass_at_most "$room" | tar -x --no-same-owner -C repository.new || [ -e full ] || [ ! -e repository.new/whole ] ||
        [ -n "$(find repository.new ! -type f ! -type d)" ]; then
        rm -rf repository.new
        fail 'the earlier snapshots could not be moved here'
    fi
    rm -f repository.new/whole
    sync -f .
    mv repository.new repository
}

list_repository() { find repository -type f -print0 | sort -z; }

# rclone neither syncs its files nor renames them into place. So what it writes counts only once `before` has gone.
receive_snapshot() {
    [ -d repository ] || fail 'the store has no repository'
    rm -f full
    list_repository >before.new
    sync before.new
    mv before.new before
    sync .
    pass_at_most "$room" | run_rclone || true
    if [ -e full ] || ! are_new_files_whole; then
        undo_writing
        exit 1
    fi
    sync -f .
    rm before
    sync .
}

# A file's name is its digest. A pack that was cut short is in no index, and so does no harm.
are_new_files_whole() {
    list_repository | comm -z -13 before - | { grep -zv '^repository/\(data\|locks\)/' || true; } | xargs -0r sha256sum |
        awk '{ name = $2; sub(".*/", "", name) } name != $1 { exit 1 }'
}

# In reverse order, so that no snapshot or index outlives its data.
undo_writing() {
    list_repository | comm -z -13 before - | sort -zr | xargs -0r rm -f --
    sync -f .
    rm before
}

# The data is the password, which this side never saves.
thin_store() {
    dropped=$(find repository/snapshots -type f -regextype egrep -regex '.*/[0-9a-f]{64}' -printf '%T@ %p\n' | sort -n | outdated_snapshots)
    if [ -n "$dropped" ]; then
        : >prune-due
        echo "$dropped" | xargs rm -f --
    fi
    [ -e prune-due ] || return 0
    # Its own lock is in the way of no one, since this has the turn.
    TMPDIR=$PWD restic --quiet --no-cache --repo repository prune --max-repack-size "$((room / 2))K" <&3
    rm prune-due
}

# Reads `ARRIVAL NAME`, the oldest first. The first of a period stands for it, so no flood of new ones pushes out
# an old one. Periods are counted only if they have a snapshot, so neither does a pause or a wrong clock.
outdated_snapshots() {
    awk -v thinning="$thinning" '
        { day[NR] = int($1 / 86400); name[NR] = $2 }
        END {
            split(thinning, left); split("0 1 7 28", days)
            for (i = NR; i > 0; i--) {
                kept = 0
                for (k = 1; k <= 4; k++)
                    if ((k == 1 || i == 1 || int(day[i] / days[k]) != int(day[i - 1] / days[k])) && left[k]-- > 0) kept = 1
                if (!kept) print name[i]
            }
        }'
}
