# shellcheck shell=sh
# Sums the history on the host, since it can be too long to send.

show_today() { section today; date +%F; }

# seconds_at @SECONDS|-SECONDS_AGO|'DATE TIME': the last is the first moment at which the clocks show that or a
# later time. `date` refuses a time that summer time skips, and may take either of two that it repeats.
seconds_at() {
    case $1 in
    @*) echo "${1#@}" ;;
    -*) echo $((now - ${1#-})) ;;
    *)
        in_utc=$(date -u -d "$1" +%s)
        seq $((in_utc - 15 * 3600)) 60 $((in_utc + 40 * 3600)) | sed 's/^/@/' | date -f - '+%s|%F %T' |
            awk -F '|' -v wanted="$1" '$2 >= wanted && !found++ { print $1 }'
        ;;
    esac
}

show_seconds() {
    now=$(date +%s)
    section seconds
    seconds_at "$1"
}

# sum_usage SINCE UNTIL user|partition|gpu|day: the times are as seconds_at reads them.
sum_usage() {
    now=$(date +%s)
    since=$(seconds_at "$1") until=$(seconds_at "$2")
    # To sacct, 0 is no time at all.
    [ "$since" -gt 0 ] || since=1
    [ "$until" -le "$now" ] || until=$now
    section period
    for time in "$since" "$until"; do date -d "@$time" +%Y-%m-%dT%H:%M:%S%:z; done
    [ "$since" -lt "$until" ] || { section empty && return 0; }
    section sums
    {
        [ "$3" != day ] || list_days
        list_runs
    } | add_runs "$3"
}

# Prints a line for each run of a job, cut to the period. A run can be printed twice.
# `--truncate` costs slurmdbd a query for each run, so only jobs that cross the period's ends get it.
list_runs() {
    crossing=$(ask_sacct | awk -F '|' -v since="$since" -v until="$until" '
        NF == 8 && $5 == "" { next }
        NF == 8 && !(($6 $7) ~ /^[0-9]+$/ && $6 >= since && $7 <= until) { print $1; next }
        { print | "cat >&3" }')
    for jobs in $(echo "$crossing" | xargs -n 1000 | tr ' ' ,); do ask_sacct --truncate "--jobs=$jobs"; done
} 3>&1

# sacct takes seconds since 1970 after `uts`.
ask_sacct() {
    everyones_sacct %s --duplicates "--starttime=uts$since" "--endtime=uts$until" \
        --format=JobIDRaw,User,Partition,ElapsedRaw,AllocTRES,Start,End,DBIndex "$@" 2>&1 || echo sacct-failed
}

# Prints day|FIRST SECOND|DATE for each day of the period. Not all days have 24 hours, or a midnight.
list_days() {
    seq $((since - since % 900)) 900 $((until - 1)) | sed 's/^/@/' | date -f - '+day|%s|%F' | awk -F '|' '$3 != last { print; last = $3 }'
}

# Prints NAME|GPU SECONDS|CPU SECONDS|JOBS, and after a `!` any line that is no job.
add_runs() {
    awk -F '|' -v by="$1" '
        function add(name, gpus, cpus) { add_seconds(name, gpus, cpus, $4) }
        function add_by_day(gpus, cpus,    day, from, to) {
            day = int(($6 - starts[1]) / 86400) + 2
            if (day > days) day = days
            while (day > 1 && starts[day] > $6) day--
            for (from = $6; day <= days && (from == $6 || from < $6 + $4); day++) {
                to = day < days && starts[day + 1] < $6 + $4 ? starts[day + 1] : $6 + $4
                add_seconds(dates[day], gpus, cpus, to - from)
                if (to == from) break
                from = to
            }
        }
        function add_seconds(name, gpus, cpus, seconds) {
            gpu_time[name] += gpus * seconds
            cpu_time[name] += cpus * seconds
            if (!((name, $1) in seen)) { seen[name, $1]; jobs[name]++ }
        }
        $1 == "day" { starts[++days] = $2; dates[days] = $3; jobs[$3] = 0; next }
        NF != 8 { print "!" $0; next }
        $5 == "" || counted["run " $8]++ { next }
        {
            cpus = gpus = typed = 0
            count = split($5, parts, /[,=]/)
            for (i = 1; i < count; i += 2) {
                if (parts[i] == "cpu") cpus = parts[i + 1]
                else if (parts[i] == "gres/gpu") gpus = parts[i + 1]
                else if (parts[i] ~ /^gres\/gpu:/) typed += parts[i + 1]
            }
            if (typed > gpus) gpus = typed
            if (by == "day") { if ($6 ~ /^[0-9]+$/) add_by_day(gpus, cpus); next }
            if (by != "gpu") { add(by == "user" ? $2 : $3, gpus, cpus); next }
            for (i = 1; i < count; i += 2)
                if (parts[i] ~ /^gres\/gpu:/ && gpus) add(substr(parts[i], 10), parts[i + 1], cpus * parts[i + 1] / gpus)
            if (gpus > typed) add("unknown", gpus - typed, cpus * (gpus - typed) / gpus)
            if (!gpus) add("none", 0, cpus)
        }
        END { for (name in jobs) printf "%s|%.0f|%.0f|%.0f\n", name, gpu_time[name], cpu_time[name], jobs[name] }'
}
