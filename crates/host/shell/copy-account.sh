#!/bin/sh
# Gives each line of $NEW_PEOPLE (NAME:UID:GID:HOME:EXPIRY) an account like that of $MODEL. It runs as
# the editor of vipw, and so under the lock that useradd takes. If it fails, no account has been made.

# lines_for FILE: the lines to add to /etc/FILE. Fails if that file has one of the names or ids.
lines_for() {
    awk -F: -v OFS=: -v file="$1" -v model="$MODEL" '
        # The first range of subordinate ids from `start` on that nobody has.
        function free_range(start, count,    moved, first) {
            do {
                moved = 0
                for (first in ends) {
                    if (ends[first] <= start) delete ends[first]
                    else if (first + 0 < start + count) { start = ends[first]; moved = 1 }
                }
            } while (moved)
            return start
        }
        NR == FNR {
            names[$1]; ids[$3]
            if (file ~ /^sub/ && $2 + $3 > ends[$2]) ends[$2] = $2 + $3
            if ($1 == model) { line = $0; start = $2 + 0 }
            next
        }
        $1 in names { exit 1 }
        { name = $1; uid = $2; gid = $3; home = $4; expiry = $5; $0 = line; $1 = name }
        file == "passwd" { if (uid in ids) exit 1; $3 = uid; $4 = gid; $6 = home }
        file == "shadow" { $8 = expiry }
        file == "group" { if (gid in ids) exit 1; $3 = gid; $4 = "" }
        file == "gshadow" { $2 = "!"; $3 = ""; $4 = "" }
        file ~ /^sub/ {
            start = free_range(start, $3 + 0)
            if (start + $3 > 4294967294) exit 1
            $2 = sprintf("%.0f", start); start += $3
        }
        { print }' "/etc/$1" "$NEW_PEOPLE"
}

files=
trap 'for file in $files; do rm -f "/etc/$file+"; done' EXIT
# passwd comes last, since an account exists once it is there.
for file in gshadow group subgid subuid shadow passwd; do
    if ! cut -d: -f1 "/etc/$file" 2>/dev/null | grep -qxF "$MODEL"; then
        case $file in gshadow | sub*) continue ;; *) exit 1 ;; esac
    fi
    files="$files $file"
    [ ! -L "/etc/$file" ] && [ -z "$(tail -c 1 "/etc/$file")" ] && cp -aT "/etc/$file" "/etc/$file+" &&
        lines_for "$file" >>"/etc/$file+" && sync "/etc/$file+" || exit 1
done
for file in $files; do mv -fT "/etc/$file+" "/etc/$file" || exit 1; done
sync /etc
