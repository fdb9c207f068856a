# shellcheck shell=sh disable=SC2154 # alerts.sh has $cluster, and outbox.sh has $REFUSED.
# Writes mail, and hands it to the relay.

sender='' admins='' addresses=''

# use_mail SENDER ADMIN...
use_mail() {
    sender=$1
    shift
    admins=$*
}

# use_address NAME=ADDRESS...
use_address() { addresses=" $* "; }

# write_mail ADDRESS SUBJECT TEXT: the first line is the recipient.
write_mail() (
    # A job's name is its owner's text.
    subject=$(printf '[%s] %s' "$cluster" "$2" | tr -c '[:print:]\200-\377' ' ' | cut -b 1-600)
    case $subject in *[![:print:]]* | *=\?*) subject="=?UTF-8?B?$(printf %s "$subject" | base64 -w0)?=" ;; esac
    printf '%s\nFrom: %s\nTo: %s\nSubject: %s\nDate: %s\n' "$1" "$sender" "$1" "$subject" "$(date -R)"
    printf 'Auto-Submitted: auto-generated\nMIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\n'
    printf '%s\n' "$3"
)

# queue_for_admins SUBJECT TEXT
queue_for_admins() {
    for address in $admins; do write_mail "$address" "$1" "$2" | enqueue "admin-$address" || return 1; done
}

# tell_of_job SUBJECT RECIPIENTS
tell_of_job() {
    [ -n "$sender" ] || return 0
    queue=jobs-$(printf %s "${SLURM_JOB_USER:-}" | tr -c 'A-Za-z0-9_.@-' _)
    text=$(
        printf '%s\n\n' "$1"
        [ -z "${SLURM_JOB_NODELIST:-}" ] || echo "Nodes: $SLURM_JOB_NODELIST"
        [ -z "${SLURM_JOB_WORK_DIR:-}" ] || printf 'Directory: %s\n' "$SLURM_JOB_WORK_DIR"
    )
    set -f
    for name in $(printf %s "$2" | tr , ' '); do
        case $addresses in *" $name="*) name=${addresses#*" $name="} && name=${name%% *} ;; esac
        # Of a name with no address, the job's owner was told when they submitted it.
        case $name in [!A-Za-z0-9_]* | *[!A-Za-z0-9_.+=@\'-]*) ;; *@*) write_mail "$name" "$1" "$text" | enqueue "$queue" ;; esac
    done
    set +f
    send_queues new "$queue"
}

# Drops the queues that the config no longer has a use for.
tidy_relay_queues() {
    take_over_old_mail
    for queue in admin-* jobs-*; do
        case $queue in
        admin-*) case " $admins " in *" ${queue#admin-} "*) ;; *) false ;; esac ;;
        *) [ -n "$sender" ] ;;
        esac || drop_queue "$queue"
    done
}

# Version 0.2.0 had one queue, and all of a mail's recipients on its first line.
take_over_old_mail() {
    for old in *.mail; do
        [ -e "$old" ] || return 0
        read -r recipients <"$old"
        for address in $recipients; do
            case " $admins " in *" $address "*) queue=admin-$address ;; *) queue=jobs- ;; esac
            { printf '%s\n' "$address"; tail -n +2 "$old"; } | enqueue "$queue" || return 0
        done
        rm "$old"
    done
}

# send_to_relay MESSAGE
send_to_relay() {
    read -r address <"$1"
    said=$(tail -n +2 "$1" | timeout 60 msmtp --file /etc/slurm/cluster-mail-settings -- "$address" 2>&1)
    status=$?
    [ "$status" != 0 ] || return 0
    printf '%s: %s\n' "$address" "$(printf '%s\n' "${said:-the relay is too slow}" | sed '/could not send mail/d; s/^msmtp: //' | paste -sd ';')" >&2
    case $status:$said in
    # That is a fault of the config, and the mail can go once it is mended.
    *'envelope from'*) return 1 ;;
    6[59]:*'server message: 5'*) return "$REFUSED" ;;
    *) return 1 ;;
    esac
}
