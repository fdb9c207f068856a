# shellcheck shell=sh
# The controller's mail. It runs as slurm, for one of three callers:
#   -s SUBJECT RECIPIENTS   slurmctld, for a job
#   timer                   looks for drained nodes and at the budget, and tries again what was not sent
#   backup                  after each scheduled backup

task=${1:-} job_subject=${2:-} job_recipients=${3:-}
# In memory, since a full disk is a thing to tell of.
QUEUE=/run/cluster-mail
MOST_QUEUED=2000
addresses=''

# use_address NAME=ADDRESS...
use_address() { addresses=" $* "; }

# handle_mail CLUSTER SENDER ADMIN...
handle_mail() {
    cluster=$1 sender=$2
    shift 2
    admins=$*
    umask 077
    cd "$QUEUE" || exit 1
    case $task in
    -s) tell_of_job ;;
    backup) tell_of_backup ;;
    timer) tell_of_budget && tell_of_nodes && find . -name '*.mail*' -mtime +2 -delete ;;
    esac
    send_queued
}

# queue_mail ADDRESSES SUBJECT: the text is standard input.
queue_mail() {
    [ "$(find . -name '*.mail*' | wc -l)" -lt "$MOST_QUEUED" ] || return 1
    # A job's name is its owner's text.
    subject=$(printf '[%s] %s' "$cluster" "$2" | tr -c '[:print:]\200-\377' ' ' | cut -b 1-600)
    case $subject in *[![:print:]]* | *=\?*) subject="=?UTF-8?B?$(printf %s "$subject" | base64 -w0)?=" ;; esac
    {
        printf '%s\nFrom: %s\nTo: %s\nSubject: %s\nDate: %s\n' "$1" "$sender" "$(echo "$1" | sed 's/ /, /g')" "$subject" "$(date -R)"
        printf 'Auto-Submitted: auto-generated\nMIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\n'
        cat
    } >"$$.part" && mv "$$.part" "$(date +%s%N)-$$.mail"
}

tell_of_job() {
    to=''
    set -f
    for name in $(printf %s "$job_recipients" | tr , ' '); do
        case $addresses in *" $name="*) name=${addresses#*" $name="} && name=${name%% *} ;; esac
        case $name in [!A-Za-z0-9_]* | *[!A-Za-z0-9_.+=@\'-]*) ;; *@*) to=${to:+$to }$name ;; esac
    done
    set +f
    # Its owner was told so when they submitted it.
    [ -n "$to" ] || return 0
    {
        printf '%s\n\n' "$job_subject"
        [ -z "${SLURM_JOB_NODELIST:-}" ] || echo "Nodes: $SLURM_JOB_NODELIST"
        [ -z "${SLURM_JOB_WORK_DIR:-}" ] || printf 'Directory: %s\n' "$SLURM_JOB_WORK_DIR"
    } | queue_mail "$to" "$job_subject"
}

tell_of_nodes() {
    states=$(timeout 20 sinfo --all --noheader --Node --format '%N %t %E') || return 0
    printf '%s\n' "$states" | sed -n 's/^\([^ ]*\) dr[^ ]* health: /\1: /p' | sort -u >drained.now
    touch drained.told
    new=$(comm -13 drained.told drained.now)
    if [ -n "$new" ]; then
        count=$(printf '%s\n' "$new" | wc -l) subject="${new%%:*} has drained itself"
        [ "$count" = 1 ] || subject="$count nodes have drained themselves"
        # shellcheck disable=SC2016
        printf '%s\n\nNo new job starts there until the fault has passed. `cluster doctor` says what to do.\n' "$new" |
            queue_mail "$admins" "$subject" || return 0
    fi
    mv drained.now drained.told
}

tell_of_budget() {
    alert=$(cat /run/cluster-spending-alert 2>/dev/null) || return 0
    occasion=$(printf '%s\n' "$alert" | head -n 1)
    ! grep -qsxF "$occasion" budget.told || return 0
    printf '%s\n' "$alert" | tail -n +3 | queue_mail "$admins" "$(printf '%s\n' "$alert" | sed -n 2p)" || return 0
    echo "$occasion" >>budget.told
}

# Once a day at most, while backups go on failing.
tell_of_backup() {
    [ "${SERVICE_RESULT:-}" != success ] || { rm -f backup.told && return 0; }
    [ -z "$(find backup.told -mmin -1380 2>/dev/null)" ] || return 0
    {
        echo 'The scheduled backup was not taken, or not copied to its node. Its log ends:'
        journalctl --quiet --no-pager --output cat --unit cluster-backup -n 8
        # shellcheck disable=SC2016
        printf '\n`cluster doctor` says what to do.\n'
    } | queue_mail "$admins" 'a backup has failed' && touch backup.told
}

# One process sends at a time. It goes on until the queue is empty, or the relay fails.
send_queued() {
    exec 9>lock
    flock -n 9 || return 0
    while set -- *.mail && [ -e "$1" ]; do
        # shellcheck disable=SC2046
        tail -n +2 "$1" | msmtp --file /etc/slurm/cluster-mail-settings -- $(head -n 1 "$1") 2>error
        case $?:$(grep -c 'server message: 5' error) in
        0:*) rm -f "$1" error ;;
        # The relay will never take this one.
        6[59]:[1-9]*) cat error >"$1.refused" && rm "$1" ;;
        *) return 0 ;;
        esac
    done
}
