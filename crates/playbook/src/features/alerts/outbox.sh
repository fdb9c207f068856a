# shellcheck shell=sh
# The controller's queues of messages. It runs as slurm, and nobody else can open them.
#
# The chat, each admin and each owner of jobs has a queue, which is a directory with its own sender.
# A message is a file for one recipient: TIME-ID.new, or TIME-ID.failed once it has been tried.

MOST_QUEUED=2000
KEPT_SECONDS=259200 LONGEST_PAUSE=300
# What a sender returns for a message that no later try would deliver.
REFUSED=2

# open_outbox DIRECTORY COPY
open_outbox() {
    COPY=$2
    umask 077
    cd "$1" || exit 1
    [ -e restored ] || { flock 9 && restore_outbox; } 9>restore.lock
}

restore_outbox() { [ -e restored ] || { cp -Ru "$COPY/." . 2>/dev/null; : >restored; }; }

# copy_to_disk FILE: if the disk has room.
copy_to_disk() {
    cmp -s "$1" "$COPY/$1" || { cp --parents "$1" "$COPY" && sync "$COPY/$1"; } 2>/dev/null || rm -f "$COPY/$1" 2>/dev/null
    return 0
}

discard() { rm -f "$1" "$COPY/$1" "$COPY/${1%.failed}.new" 2>/dev/null; }

# enqueue QUEUE: the message is standard input.
enqueue() (
    queue=$1 message=$1/$(date +%s%N)-$$
    mkdir -p "$queue" && cat >"$message.part" || exit 1
    set +f
    set -- "$queue"/[0-9]*
    if [ $# -gt "$MOST_QUEUED" ]; then
        echo "more than $MOST_QUEUED messages were waiting" | give_up "$1"
    fi
    mv "$message.part" "$message.new" && copy_to_disk "$message.new"
    # A sender may have been quicker.
    [ -e "$message.new" ] || [ -e "$message.failed" ] || discard "$message.new"
)

# give_up MESSAGE: the reason is standard input, and the last few are kept for `doctor`.
give_up() {
    { cat "${1%/*}/lost" 2>/dev/null; cat; } | tail -n 6 >"${1%/*}/lost.$$" && mv "${1%/*}/lost.$$" "${1%/*}/lost"
    copy_to_disk "${1%/*}/lost"
    discard "$1"
}

# send_queues new|all QUEUE...: side by side, so that none waits for another.
send_queues() {
    which=$1
    shift
    for queue in "$@"; do
        [ ! -d "$queue" ] || (flock -n 9 && send_queue) 9>"$queue/lock" &
    done
    wait
}

# It ends in time for the next look at the nodes. What is left goes then.
send_queue() {
    began=$(date +%s) now=$began
    [ "$which" = new ] || send_failed
    while set -- "$queue"/*.new && [ -e "$1" ]; do
        for message in "$@"; do
            [ "$now" -lt $((began + 40)) ] || return 0
            try_message "$message" || [ ! -e "$message" ] || return 0
        done
    done
}

# The time of a failed message's file is that of its next try.
send_failed() {
    failures=0
    for message in $(find "$queue" -name '*.failed' ! -newermt "@$((now + 1))" -printf '%T@ %p\n' | sort -n | cut -d' ' -f2); do
        [ "$failures" -lt 10 ] && [ "$now" -lt $((began + 15)) ] || return 0
        try_message "$message" || failures=$((failures + 1))
    done
}

try_message() {
    # A power cut can leave an empty one.
    [ -s "$1" ] || { discard "$1"; return 0; }
    case $queue in chat) send_to_chat "$1" ;; *) send_to_relay "$1" ;; esac 2>"$queue/answer"
    outcome=$? now=$(date +%s) queued=${1##*/}
    age=$((now - ${queued%%-*} / 1000000000))
    if [ "$outcome" = 0 ]; then
        discard "$1"
        # An owner's jobs can name many addresses, but any other queue has one.
        case $queue in jobs-*) ;; *) [ ! -e "$queue/lost" ] || discard "$queue/lost" ;; esac
        return 0
    elif [ "$outcome" = "$REFUSED" ] || [ "$age" -gt "$KEPT_SECONDS" ]; then
        give_up "$1" <"$queue/answer"
    else
        mv "$queue/answer" "$queue/error"
        touch -c -d "@$((now + (age < 10 * LONGEST_PAUSE ? age / 10 : LONGEST_PAUSE)))" "$1"
        [ "$1" = "${1%.new}" ] || mv "$1" "${1%.new}.failed"
    fi
    return 1
}

drop_queue() { [ ! -d "$1" ] || rm -rf "./$1" "${COPY:?}/$1"; }
