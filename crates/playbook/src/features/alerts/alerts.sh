# shellcheck shell=sh disable=SC2016 # Backquotes are text.
# What the controller tells the admins. It runs as slurm, for one of these callers:
#   -s SUBJECT RECIPIENTS   slurmctld, to tell of a job
#   timer                   looks at the nodes, the disks, the snapshots and the budget, and tries again what was not sent
#   backup                  after each scheduled backup
#   heartbeat               the heartbeat's timer

task=${1:-} job_subject=${2:-} job_recipients=${3:-}
# A restart or a reboot takes less.
SILENT_SECONDS=120
ABOUT_DISKS='

`cluster usage --disk` shows who uses what.'

# do_task CLUSTER OUTBOX COPY
do_task() {
    cluster=$1
    open_outbox "$2" "$3"
    case $task in
    -s) tell_of_job "$job_subject" "$job_recipients" ;;
    heartbeat) send_heartbeat ;;
    backup)
        tell_of_backup
        send_queues new chat admin-*
        ;;
    timer)
        tidy_relay_queues
        [ -e "$WEBHOOK" ] || drop_queue chat
        greet_chat
        tell_of_budget
        tell_of_disks
        tell_of_snapshots
        tell_of_slurm
        send_queues all chat admin-* jobs-*
        ;;
    esac
}

# tell SUBJECT TEXT: fails if it could not be queued.
tell() {
    queue_for_admins "$1" "$2" || return 1
    [ ! -e "$WEBHOOK" ] || printf '[%s] %s (%s)\n\n%s\n' "$cluster" "$1" "$(date '+%F %R %Z')" "$2" | enqueue chat
}

# So a wrong URL shows now, and not at the first fault.
greet_chat() {
    [ -e "$WEBHOOK" ] || return 0
    digest=$(sha256sum <"$WEBHOOK")
    [ "$digest" != "$(cat chat.told 2>/dev/null)" ] || return 0
    echo "[$cluster] This chat now gets the cluster's alerts." | enqueue chat && echo "$digest" >chat.told && copy_to_disk chat.told
}

tell_of_budget() {
    alert=$(cat /run/cluster-spending-alert 2>/dev/null) || return 0
    occasion=$(printf '%s\n' "$alert" | head -n 1)
    ! grep -qsxF "$occasion" budget.told || return 0
    tell "$(printf '%s\n' "$alert" | sed -n 2p)" "$(printf '%s\n' "$alert" | tail -n +3)" || return 0
    echo "$occasion" >>budget.told && copy_to_disk budget.told
}

# Each warning is told once, and again only if it has been gone for a day.
tell_of_disks() {
    [ -s /run/cluster-disks/warnings ] || return 0
    touch disks.told
    now=$(date +%s)
    awk -v now="$now" 'now - $1 < 86400' disks.told >disks.kept
    while read -r kind path word text; do
        if ! cut -d ' ' -f 2- disks.kept | grep -qxF "$kind $path $word"; then
            case $kind in
            full) tell "the disk of $path is nearly full" "$text.$ABOUT_DISKS" || continue ;;
            fast) tell "$word is filling the disk of $path" "$text.$ABOUT_DISKS" || continue ;;
            esac
            [ "$kind" = full ] || SLURM_JOB_USER=$word tell_of_job "$text" "$word"
        fi </dev/null
        echo "$now $kind $path $word"
    done </run/cluster-disks/warnings >disks.now
    awk '!seen[$2, $3, $4]++' disks.now disks.kept >disks.told && copy_to_disk disks.told
}

# Once a day at most, while backups go on failing.
tell_of_backup() {
    [ "${SERVICE_RESULT:-}" != success ] || { discard backup.told; return 0; }
    [ -z "$(find backup.told -mmin -1380 2>/dev/null)" ] || return 0
    tell 'a backup has failed' "The scheduled backup was not taken, or not copied to its node. Its log ends:
$(journalctl --quiet --no-pager --output cat --unit cluster-backup -n 8)

\`cluster doctor\` says what to do." && touch backup.told
}

# Once a day at most, while the kinds of problem stay the same.
tell_of_snapshots() {
    problems=$(/usr/local/sbin/cluster-snapshots report 2>/dev/null | grep '^!')
    [ -n "$problems" ] || { [ ! -e snapshots.told ] || discard snapshots.told; return 0; }
    kinds=$(printf '%s\n' "$problems" | cut -d ' ' -f 1 | sort)
    [ -z "$(find snapshots.told -mmin -1380 2>/dev/null)" ] || [ "$kinds" != "$(cat snapshots.told)" ] || return 0
    tell "the snapshots of people's files need attention" "$(printf '%s\n' "$problems" | cut -d ' ' -f 2-)

\`cluster doctor\` says what to do." && echo "$kinds" >snapshots.told && copy_to_disk snapshots.told
}

tell_of_slurm() {
    if timeout 20 sinfo --all --noheader --Node --Format 'NodeList:|,StateComplete:|,User:|,Reason:' >states 2>/dev/null; then
        rm -f slurmctld.silent
        [ ! -e slurmctld.told ] || { tell 'slurmctld is back' 'Slurm takes and starts jobs again.' && discard slurmctld.told; }
        tell_of_nodes
    elif [ ! -e slurmctld.silent ]; then
        : >slurmctld.silent
    elif [ ! -e slurmctld.told ] && [ $(($(date +%s) - $(stat -c %Y slurmctld.silent))) -ge "$SILENT_SECONDS" ]; then
        tell 'slurmctld is down' 'Running jobs go on, but no job can be submitted or started. `cluster doctor` says what to do.' &&
            : >slurmctld.told && copy_to_disk slurmctld.told
    fi
}

tell_of_nodes() {
    touch nodes.told nodes.silent
    compare_nodes >news || return 0
    sed -n 's/^silent //p' news >nodes.silent
    advice='`cluster doctor` says what to do.'
    tell_news down 'is down' 'are down' "No job runs there until it is back. $advice" &&
        tell_news unwell 'has drained itself' 'have drained themselves' "No new job starts there until the fault has passed. $advice" &&
        tell_news drained 'was taken out of service' 'were taken out of service' "No new job starts there. $advice" &&
        tell_news back 'is back' 'are back' '`cluster status` shows all nodes.' &&
        sed -n 's/^told //p' news >nodes.told && copy_to_disk nodes.told
}

# tell_news KIND OF_ONE OF_SEVERAL ADVICE
tell_news() {
    lines=$(sed -n "s/^$1 //p" news)
    [ -n "$lines" ] || return 0
    count=$(printf '%s\n' "$lines" | wc -l) subject="${lines%%:*} $2"
    [ "$count" = 1 ] || subject="$count nodes $3"
    tell "$subject" "$lines

$4"
}

# Prints the news, as `KIND NODE: TEXT`, and the next lines of nodes.told and nodes.silent, each after that word.
compare_nodes() {
    awk -F'|' -v now="$(date +%s)" -v patience="$SILENT_SECONDS" '
        function is(flag) { return index("+" $2 "+", "+" flag "+") }
        function fault(kind, text, same) {
            if (told[$1] != kind same) print kind, $1 ": " text
            told[$1] = kind same
        }
        function back(text) {
            if (told[$1] != "") print "back", $1 ": " text
            told[$1] = ""
        }
        FILENAME == "nodes.told" { told[$1] = substr($0, length($1) + 2); next }
        FILENAME == "nodes.silent" { since[$1] = $2; next }
        NF < 4 || seen[$1]++ { next }
        {
            reason = substr($0, length($1 $2 $3) + 4)
            is_drained = is("drain") || is("fail")
            # Elastic nodes come and go, and the steward replaces one that is lost.
            is_expected = is("cloud") || is("powered_down") || is("powering_up") || is("powering_down") || is("reboot_issued")
            is_silent = is("not_responding") || is("unknown")
            if (is_silent && !is_expected) print "silent", $1 "|" (since[$1] = since[$1] ? since[$1] : now)

            if (is("down") && reason ~ /^elastic: group paused: /) fault("drained", reason)
            else if (is_expected && (is("down") || is_silent)) { }
            else if (is_silent && (is("down") || (!is_drained && now - since[$1] >= patience))) fault("down", "it does not answer")
            else if (is_silent) { }
            else if (is("down") && !is_drained) fault("down", reason)
            else if (!is_drained) back("it takes jobs again")
            else if (reason ~ /^health: /) fault("unwell", substr(reason, 9), " " reason)
            else if ($3 == "slurm" || reason ~ /^(Kill task failed|SlurmdSpoolDir)/) {
                # Slurm drains a node for a moment while a run changes its cards or memory.
                if (since[$1] || reason !~ /^(gres|Low |Count changed)/) fault("drained", reason)
                print "silent", $1 "|" now
            }
            else if (told[$1] == "down") back("it answers again, and is still drained (" reason ")")
            if (told[$1] != "") print "told", $1 "|" told[$1]
        }' nodes.told nodes.silent states
}
