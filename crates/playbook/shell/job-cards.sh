# shellcheck shell=sh
# Which cards Slurm has given to jobs. Changes nothing.

# list_job_cards SQUEUE_OPTION...: for each job, the line "ID-START". Then the same word before each line
# of `scontrol --details show job` that names some of its nodes and their cards.
list_job_cards() {
    SECTION_MARK=m$(od -An -N8 -tx1 /dev/urandom | tr -d ' ')z
    export SECTION_MARK
    # Only Slurm's own fields lie between the start's time and the cards.
    (describe_jobs "$@") | awk '
        BEGIN { mark = ENVIRON["SECTION_MARK"] }
        index($0, mark "details-") == 1 { id = substr($0, length(mark) + 9) + 0; state = ""; next }
        index($1, "StartTime=" mark) == 1 { run = id "-" substr($1, length(mark) + 11); print run; state = "timed" }
        state == "cards" && $1 ~ /^Nodes=/ { print run $0; next }
        state == "cards" && $1 !~ /^JOB_GRES=/ { state = "" }
        state == "timed" && $1 ~ /^Socks\/Node=/ { state = "cards" }'
}
