# shellcheck shell=sh
# What decides whether a job starts, beside the nodes' own state.

# src/slurm/partitions.rs reads the answer.
show_partitions() {
    section partitions; scontrol --all --oneliner show partitions
    section job-defaults; scontrol show config | sed -n 's/^\(DefMemPer[A-Za-z]*\|JobDefaults\) *= /\1=/p'
}

# src/slurm/waits.rs reads the answer.
show_obstacles() {
    show_reservations
    section node-states; sinfo --all --noheader --format '%R %t %N'
    section waiting
    SLURM_BITSTR_LEN=0 squeue --all --noheader --states PENDING --Format 'JobArrayID:|,RestartCnt:|,admin_comment:' | grep -v '|0|(null)$' || true
}
