# shellcheck shell=sh disable=SC2154 # disk-watch.sh sets the variables.
# From what each person has on a disk to their limits, and to these lines of the report, which report.rs reads:
#
#   use PATH NAME KIB GROWN_KIB QUOTA_KIB|-
#   all PATH NAME KIB     all that they have on a disk that holds more than that place
#   full PATH STEP TEXT   the disk is nearly full; the step changes when that gets worse, or is another person's doing
#   fast PATH NAME TEXT   someone is filling it
#   near PATH NAME TEXT   someone is near their fixed quota
#
# lows.ID has the least that each person has had in this half of a day, and in this one with the one before.
# What they have beyond the second is what they have grown by.

# judge_counts ID SETS_LIMITS LISTS_USE WARNS: each line of input has a uid, its KiB and files, and its present
# soft limit, hard limit and limit on files. Adds to own.new, and writes to `limits` those that must change.
judge_counts() {
    : >limits
    awk -v lows="lows.$1" -v sets="$2" -v lists="$3" -v warns="$4" -v path="$path" -v label="$label" -v turn="$turn" \
        -v quota="$quota" -v has_own="$has_own" -v own_quotas="$own_quotas" \
        -v used="$used" -v free="$free" -v files="$files" -v free_files="$free_files" '
        function least(a, b) { return a < b ? a : b }
        function most(a, b) { return a > b ? a : b }
        function is_persons_uid(uid) { return uid >= 1000 && (uid < 60000 || uid > 65535) }
        function size(kib) { return kib >= 2 ^ 20 ? sprintf("%.1f GiB", kib / 2 ^ 20) : sprintf("%.0f MiB", kib / 1024) }
        function look_up(key,    command, line, field) {
            command = "getent passwd \047" key "\047"
            if ((command | getline line) > 0) split(line, field, ":")
            close(command)
            if (field[1] == "" || field[1] ~ /[ \t]/) field[1] = field[3] = key
            names[field[3]] = field[1]; uids[key] = field[3]
            print key, field[3], field[1] >>"names"
        }
        function name(uid) { if (!(uid in names)) look_up(uid); return names[uid] }
        function top(amounts, verb, count,    text, uid, best, shown) {
            for (; count > 0; count--) {
                best = ""
                for (uid in amounts) if (!(uid in shown) && amounts[uid] >= 1024 && (best == "" || amounts[uid] > amounts[best])) best = uid
                if (best == "") break
                shown[best]; text = text (text ? ", " : "") name(best) " " verb " " size(amounts[best])
            }
            return text
        }
        # A person must leave a fifth of the disk, or as much as they have grown by if that is less.
        function allowance(left, growth, all) { return most(most(left - all / 5, (left - growth) / 2), 0) }
        # A limit on growth moves with every write of anyone, so a small change is not worth a write.
        function differs(now, wanted, has) { return !now != !wanted || (now > wanted ? now - wanted : wanted - now) > most(wanted - has, 0) / 20 }
        BEGIN {
            advice = "; at the limit, jobs fail and lose their output, so some files must go"
            sub(/,[^,]*$/, " and &", label); sub(/ and ,/, " and ", label); gsub(",", ", ", label)
            while ((getline <"names") > 0) { uids[$1] = $2; names[$2] = $3 }
            while (sets && (getline <"/etc/passwd") > 0) { split($0, field, ":"); if (is_persons_uid(field[3] + 0)) kib[field[3]] = 0 }
            for (i = split(own_quotas, pairs, " "); i > 0; i--) {
                split(pairs[i], pair, "=")
                if (!(pair[1] in uids)) look_up(pair[1])
                if (has_own || pair[2] == "none") own[uids[pair[1]]] = pair[2]
            }
            is_first = (getline was_turn <lows) <= 0
            while ((getline <lows) > 0) { low[$1] = was_turn == turn ? $2 : $3; low_files[$1] = was_turn == turn ? $4 : $5; if (was_turn == turn) { late[$1] = $3; late_files[$1] = $5 } }
            close(lows)
        }
        is_persons_uid($1) { kib[$1] = $2; count[$1] = $3; soft[$1] = $4; hard[$1] = $5; file_limit[$1] = $6 }
        END {
            # No person gets the last of a disk. A node drains itself with less than 256 MiB.
            room = most(free - least(least(most((used + free) / 100, 2 ^ 19), 2 ^ 21), (used + free) / 4), 0)
            room_for_files = most(free_files - least(10000, (files + free_files) / 20), 0)
            print turn >lows
            for (uid in kib) {
                has = kib[uid]; has_files = count[uid] + 0
                is_new = is_first || was_turn != turn
                low[uid] = is_first ? has : least(low[uid] + 0, has); late[uid] = is_new ? has : least(late[uid] + 0, has)
                low_files[uid] = is_first ? has_files : least(low_files[uid] + 0, has_files)
                late_files[uid] = is_new ? has_files : least(late_files[uid] + 0, has_files)
                printf "%s %.0f %.0f %.0f %.0f\n", uid, low[uid], late[uid], low_files[uid], late_files[uid] >lows
                grown[uid] = has - low[uid]; grown_files = has_files - low_files[uid]
                rule = uid in own ? own[uid] : quota; fixed = rule + 0

                may_add = rule == "usual" ? allowance(room, grown[uid], used + free) : room
                may_add_files = rule == "none" ? room_for_files : allowance(room_for_files, grown_files, files + free_files)
                # Two people may write at full speed between two looks.
                limit = most(has + (rule == "usual" ? least(may_add, room / 2) : may_add), 1)
                limit_on_files = most(has_files + (rule == "none" ? may_add_files : least(may_add_files, room_for_files / 2)), 1)
                # Someone whom a new quota finds over it can add a tenth of it, until the days of grace of the kernel are over.
                if (fixed) limit = least(limit, has <= fixed ? fixed : soft[uid] == fixed ? most(hard[uid], has) : has + fixed / 10)
                soft_limit = fixed <= limit ? fixed : 0
                if (sets && (soft[uid] != soft_limit || (fixed && limit == fixed && hard[uid] != fixed) || differs(hard[uid], limit, has) || differs(file_limit[uid], limit_on_files, has_files)))
                    printf "%s %.0f %.0f 0 %.0f\n", uid, soft_limit, limit, limit_on_files >"limits"

                if (!has) continue
                if (lists) printf "use %s %s %.0f %.0f %s\n", path, name(uid), has, grown[uid], fixed ? rule : "-"
                if (sets && !lists) printf "all %s %s %.0f\n", path, name(uid), has
                if (!warns) continue
                start = path " " name(uid) " " name(uid)
                if (fixed && has >= fixed * 0.8)
                    print "near", start, "has", size(has), (sets && !lists ? "on the disk of " : "in ") label ", and a quota of", size(fixed) (sets ? advice : "")
                else if (sets && rule == "usual" && grown[uid] >= 1024 && may_add < grown[uid] / 2)
                    print "fast", start, "has added", size(grown[uid]), "to the disk of", label, "within a day, and can add", size(may_add), "more" advice
                else if (sets && rule != "none" && grown_files >= 100 && may_add_files < grown_files / 2)
                    printf "fast %s has added %.0f files to the disk of %s within a day, and can add %.0f more\n", start, grown_files, label, may_add_files
                else if (!sets && grown[uid] >= 1024 && grown[uid] > free)
                    print "fast", start, "has added", size(grown[uid]), "to", label, "within a day, and only", size(free), "are left"
            }
            percent = int(100 * used / most(used + free, 1))
            if (!warns || percent < 90) exit
            holders = top(kib, "has", 3); growers = top(grown, "added", 3); split(growers ? growers : holders, first, " ")
            print "full", path, (percent >= 98 ? 98 : percent >= 95 ? 95 : 90) ":" first[1], "the disk of", label, "is", percent "% full, with", size(free), "left" \
                (holders ? "; " holders : "") (growers ? "; within a day, " growers : "")
        }' >>own.new
}
