# shellcheck shell=sh
# Jobs with their free text and their output. src/slurm/job_records.rs reads the answers.

# shellcheck disable=SC2046
unset SLURM_CLUSTERS $(env | sed -n 's/^\(SACCT_[A-Z0-9_]*\)=.*/\1/p')

# list_queue FIELDS [JOB]: the mark ends each field, so that every one may be free text.
list_queue() {
    section queue
    format=''
    for field in $1; do format="$format${format:+,}$field:$SECTION_MARK"; done
    listed=$(SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=%s SQUEUE_FORMAT2=$format \
        squeue --all --noheader --states all ${2:+--jobs "$2"} 2>&1) && printf '%s%s' "$SECTION_MARK" "$listed" && return 0
    case $listed in *'Invalid job id'*) ;; *) fail "$listed" ;; esac
}

# everyones_sacct TIME_FORMAT OPTION...: slurmdbd shows people only their own jobs. The program in history.sh shows
# the public fields of all jobs, and answers 77 to any other question. Perl is part of every Debian and Ubuntu.
everyones_sacct() {
    if [ -e /etc/systemd/system/cluster-history.socket ] && [ "$(id -u)" != 0 ]; then
        # shellcheck disable=SC2016
        printf '%s\n' "$@" | perl -MIO::Socket::UNIX -e '
            $server = IO::Socket::UNIX->new("/run/cluster-history.socket") or die "cluster-history.socket: $!\n";
            print $server <STDIN>;
            shutdown $server, 1;
            ($rows, $errors, $status) = split "\0", do { local $/; <$server> };
            length $status or die "cluster-history.socket: the answer was cut short\n";
            print $rows;
            print STDERR $errors;
            exit $status'
        status=$?
        [ "$status" = 77 ] || return "$status"
    fi
    own_sacct "$@"
}

# own_sacct TIME_FORMAT OPTION...: the jobs that this account may see.
own_sacct() {
    time_format=$1
    shift
    SLURM_BITSTR_LEN=0 SLURM_TIME_FORMAT=$time_format sacct --allusers --allocations --noheader --parsable2 "$@"
}

# list_history FIELDS SACCT_OPTION...: the mark begins each job, as part of its end's time. Only the last field may be free text.
list_history() {
    fields=$1
    shift
    section history
    # An older sacct cuts a time to its column's width, even with --parsable2.
    everyones_sacct "$SECTION_MARK%s" "--format=End%64,$fields" "$@"
}

# list_ended FIELDS DAYS MOST
list_ended() {
    section history
    { list_history "$1" "--starttime=now-$2days" --endtime=now --state=BF,CA,CD,DL,F,NF,OOM,PR,TO || echo sacct-failed >&2; } | tail -n +3 | tail -n "$3"
}

# show_output USER PATH BYTES: the file's size or what is wrong with it, and its end. The job's owner chose the path,
# and can make it a link to any file, so only the owner's rights are used. The owner can also make the reader say anything.
show_output() {
    # shellcheck disable=SC2016
    reader='
        stat -L "$1" >/dev/null 2>&1 || { stat -L "$1" 2>&1 | grep -q "denied$" && echo denied || echo missing; exit; }
        [ -f "$1" ] || { echo special; exit; }
        [ -r "$1" ] || { echo denied; exit; }
        stat -L -c %s "$1" && tail -c "$2" <"$1"'
    section output
    if [ "$(id -u -- "$1")" = 0 ]; then
        echo root
    elif [ "$(id -un)" = "$1" ]; then
        timeout -k 2 8 sh -c "$reader" sh "$2" "$3"
    elif [ "$(id -u)" = 0 ]; then
        as_user "$1" 8 sh -c "$reader" sh "$2" "$3"
    else
        echo not-owner
    fi 2>/dev/null | timeout 10 head -c "$(($3 + 32))" | base64 -w0
}

# change_job COMMAND...: scancel can report an error and still succeed.
change_job() {
    said=$("$@" 2>&1) || fail "$said"
    case $said in *error*) fail "$said" ;; esac
}

# Asks sudo only of those who may have it, since it reports the others to the admins.
show_viewer() {
    section user; id -un
    if [ "$(id -u)" = 0 ] || id -nG | grep -qw 'sudo\|admin' || sudo -n -l >/dev/null 2>&1; then section may-have-sudo; fi
    section level; timeout 5 sacctmgr --noheader --parsable2 show user "$(id -un)" format=adminlevel 2>/dev/null || true
}

show_uid() { section uid; id -u; }
