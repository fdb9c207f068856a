# shellcheck shell=sh
# How full the queue is. Changes nothing.

# Ended jobs count too, for as long as slurmctld keeps them.
count_queued_jobs() {
    section queued
    systemctl is-active --quiet slurmctld || return 0
    squeue --all --array --noheader --states all --format %u 2>/dev/null | sort | uniq -c | sort -rn
}
