# shellcheck shell=sh disable=SC2154 # disk-watch.sh sets $id, $path and the disk's figures.
# Counts each person's files in a directory, for where the kernel does not.
#
#   wanted.ID   the directory's path, and how much of its disk was used when the scan was asked for
#   scanned.ID  when the last scan ended and how long it took, in hundredths of a second; that use;
#               and how many directories it could not read
#   counts.ID   as disk-judge.sh reads it

read_uptime() { IFS='. ' read -r seconds hundredths _ </proc/uptime && ticks=$((seconds * 100 + 1$hundredths - 100)); }

scan_wanted_places() {
    while set -- /run/cluster-disks/wanted.* && [ -e "$1" ]; do
        id=${1#*wanted.} here=${1%/*}
        read -r path used <"$1"
        read_uptime
        began=$ticks
        count_files "$path" >"$here/part" 2>"$here/errors"
        read_uptime
        mv "$here/part" "$here/counts.$id"
        echo "$ticks $((ticks - began)) $used $(cat "$here/errors")" >"$here/scanned.$id"
        rm "$1" || return
    done
}

# It keeps one sum for each uid. A file with several names counts in equal parts under each.
count_files() {
    { find -H "$1" -xdev -printf '%U %b %n %y\n' 2>&1 >&3 | grep -c 'Permission denied$' >&2; } 3>&1 | awk '
        { part = $4 == "d" || $3 < 1 ? 1 : 1 / $3; kib[$1] += $2 / 2 * part; files[$1] += part }
        END { for (uid in kib) printf "%s %.0f %.0f 0 0 0\n", uid, kib[uid], files[uid] }'
}

# want_scan LEAST_SECONDS: scans take at most a 200th of the time, or a tenth while the disk changes fast.
want_scan() {
    [ ! -e "wanted.$id" ] || { is_scan_wanted=yes && return; }
    if [ -e "scanned.$id" ]; then
        read_uptime
        read -r ended took was _ <"scanned.$id"
        pause=$((ticks - ended)) change=$((used > was ? used - was : was - used)) rest=200
        [ $((change * 20)) -lt "$free" ] || rest=10
        [ "$pause" -ge $(($1 * 100)) ] && [ "$pause" -ge $((took * rest)) ] && [ "$change" != 0 ] || [ "$pause" -ge 8640000 ] || return 0
    fi
    echo "$path $used" >part.wanted && mv part.wanted "wanted.$id"
    # shellcheck disable=SC2034
    is_scan_wanted=yes
}
