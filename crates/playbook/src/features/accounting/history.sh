# shellcheck shell=sh
# Answers everyones_sacct in job-records.sh. It runs as `slurm`, to whom slurmdbd shows all jobs.

# serve_history FIELDS: the question is a time format and sacct's options, one to a line. The answer is sacct's
# output, its errors and its status, with NULs between them.
serve_history() {
    public=$1
    set -f
    # shellcheck disable=SC2046
    set -- $(head -c 65536 <&3)
    errors='' status=77
    if is_public "$@"; then
        { errors=$(own_sacct "$@" 2>&1 >&4); } 4>&1
        status=$?
    fi
    printf '\000%s\000%s' "${errors:+$errors
}" "$status"
}

# is_public TIME_FORMAT OPTION...
is_public() {
    [ $# -gt 1 ] || return 1
    shift
    has_format=false
    while [ $# -gt 0 ]; do
        case $1 in
        --duplicates | --truncate | --starttime=* | --endtime=* | --state=* | --jobs=*) ;;
        --jobs) [ $# -gt 1 ] && shift || return 1 ;;
        --format=*)
            ! printf '%s\n' "${1#*=}" | tr , '\n' | sed 's/%[0-9]*$//' | grep -qvxF "$(echo "$public" | tr , '\n')" || return 1
            has_format=true
            ;;
        *) return 1 ;;
        esac
        shift
    done
    "$has_format"
}
