# shellcheck shell=sh
# Puts right what Slurm leaves wrong in its database. It runs on the controller, with the functions of inspect.sh.

NOTES=/var/lib/cluster-history/jobs

# Notes ID SUBMITTED STATE START END for each job in the queue. The end of one that runs is the present.
# An ended job stays in the queue for five minutes, and in the notes until the database is known to have its end.
note_jobs() {
    queue=$(SLURM_TIME_FORMAT=%s timeout 30 squeue --all --noheader --states all --format '%A %V %T %S %e' 2>/dev/null) || exit 0
    queue=$(echo "$queue" | awk -v now="$(date +%s)" 'NF == 5 {
        if ($3 == "PENDING" || $4 !~ /^[0-9]+$/) $4 = 0
        if ($5 !~ /^[0-9]+$/ || $5 > now || $3 ~ /^(RUNNING|SUSPENDED|PENDING)$/) $5 = now
        print
    }')
    { echo "$queue" && cat "$NOTES" 2>/dev/null; } | awk 'NF == 5 && !seen[$1, $2]++' | save_notes
}

save_notes() { cat >"$NOTES.new" && mv "$NOTES.new" "$NOTES"; }

# ask_rows SQL: without the heading.
ask_rows() {
    ask "$database" "$1"
    rows=$(echo "$rows" | grep '^[0-9]')
}

# use_history DATABASE CLUSTER: ends the program while slurmctld has news that slurmdbd has yet to store.
use_history() {
    database=$1 cluster=$2
    systemctl is-active --quiet slurmdbd && timeout 30 sdiag 2>/dev/null | grep -q '^DBD Agent queue size: *0$' || exit 0
}

# slurmctld keeps what slurmdbd has not stored only in its memory. If that is lost, the job runs on in the database.
# sacctmgr can mend such a record too, but it says that the job completed, and took no time.
end_lost_jobs() {
    ask_rows "SELECT job_db_inx, id_job, time_submit, time_start, (SELECT COALESCE(MAX(GREATEST(time_start, time_end)), 0)
        FROM \`${cluster}_step_table\` step WHERE step.job_db_inx = job.job_db_inx)
        FROM \`${cluster}_job_table\` job WHERE time_end = 0 AND deleted = 0"
    # After the database, so that a new job is in the queue if it is among the rows.
    [ -z "$rows" ] || note_jobs
    lost=$({ echo "$queue" | sed 's/^/queued /' && sed 's/^/noted /' "$NOTES" && echo "$rows" | sed 's/^/open /'; } | find_lost_jobs)
    while read -r row job state start end; do
        [ -n "$row" ] || continue
        end_job "$row" "$state" "$start" "$end"
        echo "<5>The database lacked the end of job $job, at $(date -d "@$end" '+%F %T')"
    done <<END
$lost
END
    echo "$queue" | save_notes
}

# Prints ROW JOB STATE START END, with Slurm's numbers for states. A job whose end nobody saw has failed with its node,
# when it was last seen, or was cancelled before it began. A requeued job has the same id, and a later time of submission.
find_lost_jobs() {
    awk -v now="$(date +%s)" '
        BEGIN {
            split("COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE OUT_OF_MEMORY", names, " ")
            for (i in names) number[names[i]] = i + 2
        }
        $1 == "queued" && !($4 in number && $6 < now - 10) { live[$2] = $3 }
        $1 == "noted" { state[$2, $3] = $4; began[$2, $3] = $5; ended[$2, $3] = $6 }
        $1 == "open" && NF == 6 && !($3 in live && live[$3] <= $4) {
            run = $3 SUBSEP $4
            start = $5 ? $5 : began[run] + 0
            end = ended[run] + 0
            if (!(state[run] in number)) for (i = 4; i <= 6; i++) if ($i > end) end = $i
            printf "%s %s %d %.0f %.0f\n", $2, $3, state[run] in number ? number[state[run]] : start ? 7 : 4, start, end
        }'
}

# end_restored_jobs STATE_DIRECTORY: those that ended between a backup and its restore, which after-restore.sh has noted.
end_restored_jobs() {
    [ -e "$1/restored-ends" ] || return 0
    while read -r job end; do
        case $job$end in *[!0-9]*) continue ;; esac
        ask_rows "SELECT job_db_inx, state, time_start FROM \`${cluster}_job_table\`
            WHERE id_job = $job AND time_start BETWEEN 1 AND $end AND time_end > $end"
        # shellcheck disable=SC2086 # It has one row at most.
        [ -z "$rows" ] || end_job $rows "$end"
    done <"$1/restored-ends"
    rm "$1/restored-ends"
}

# end_job ROW STATE START END: if slurmdbd has summed hours past the end for `sreport`, it is made to sum them again.
end_job() {
    from=$(($4 / 3600 * 3600 - 3600)) sums=''
    for table in assoc_usage_hour assoc_usage_day assoc_usage_month wckey_usage_hour wckey_usage_day wckey_usage_month; do
        sums="$sums DELETE FROM \`${cluster}_${table}_table\` WHERE @is_summed AND time_start >= $from;"
    done
    ask "$database" "START TRANSACTION;
        SET @is_summed = $3 > 0 AND (SELECT MAX(hourly_rollup) > $4 FROM \`${cluster}_last_ran_table\`);
        UPDATE \`${cluster}_job_table\` SET state = $2, time_start = $3, time_end = $4, mod_time = UNIX_TIMESTAMP(),
            tres_alloc = IF($3 > 0 AND tres_alloc = '', tres_req, tres_alloc) WHERE job_db_inx = $1 AND time_end NOT BETWEEN 1 AND $4;
        UPDATE \`${cluster}_step_table\` SET state = $2, time_end = GREATEST(time_start, $4) WHERE job_db_inx = $1 AND time_end NOT BETWEEN 1 AND $4;
        UPDATE \`${cluster}_last_ran_table\` SET hourly_rollup = LEAST(hourly_rollup, $from), daily_rollup = LEAST(daily_rollup, $from),
            monthly_rollup = LEAST(monthly_rollup, $from) WHERE @is_summed;
        $sums COMMIT"
}

# give_jobs_to_owners [ACCOUNT]: slurmdbd shows a person only the jobs of their associations. Someone who has none
# gets one in ACCOUNT.
give_jobs_to_owners() {
    ask_rows "SELECT DISTINCT id_user FROM \`${cluster}_job_table\` WHERE id_assoc = 0"
    for uid in $rows; do
        name=$(id -nu "$uid" 2>/dev/null) || continue
        case $name in *[\'\"\\,\ []*) continue ;; esac
        if [ $# = 1 ] && [ -z "$(association_of "$name")" ]; then
            timeout 30 sacctmgr --immediate --quiet add user "Name=$name" "Cluster=$cluster" "Account=$1" >/dev/null
        fi
        id=$(association_of "$name")
        [ -z "$id" ] || ask "$database" "UPDATE \`${cluster}_job_table\` SET id_assoc = $id WHERE id_assoc = 0 AND id_user = $uid"
    done
}

# The database takes `Ann` for `ann`.
association_of() {
    timeout 30 sacctmgr --noheader --parsable2 show associations "Cluster=$cluster" "User=$1" Format=ID,User |
        awk -F '|' -v name="$1" '$2 "" == name && !found++ { print $1 }'
}
