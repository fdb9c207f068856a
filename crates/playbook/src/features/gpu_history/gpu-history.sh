# shellcheck shell=sh
# The controller's history of the samples that nodes publish. src/slurm/gpu_history.rs reads it.
#
#   DAY/NODE        a line for each sample of a node that has jobs. DAY counts from 1970
#   jobs/JOB-START  the lines of `scontrol --details show job` that name the job's cards

HISTORY=/var/lib/cluster-gpu-history
DAYS_KEPT=7
MOST_KIB=$((256 * 1024))
LEAST_FREE_KIB=$((1024 * 1024))

record_gpu_history() {
    cd "$HISTORY" || exit 1
    today=$(($(date +%s) / 86400))
    forget_old_samples
    # Slurm's own state needs the room more.
    [ "$(free_kib .)" -ge "$LEAST_FREE_KIB" ] && [ "$(du -sk . | cut -f1)" -lt "$MOST_KIB" ] || return 0
    systemctl is-active --quiet slurmctld || return 0
    mkdir -p "$today" jobs
    record_samples
    record_cards
}

forget_old_samples() {
    for day in [0-9]*; do
        case $day in *[!0-9]* | "$today") continue ;; esac
        if [ $((today - day)) -gt "$DAYS_KEPT" ] || [ "$(du -sk . | cut -f1)" -ge "$MOST_KIB" ]; then rm -r "$day"; fi
    done
    [ ! -d jobs ] || find jobs -type f -mtime "+$DAYS_KEPT" -delete
}

record_samples() {
    : >>last
    scontrol --all show nodes | awk -v day="$today" '
        BEGIN { while ((getline <"last") > 0) last[$1] = $2 }
        /^NodeName=/ { name = substr($1, 10); busy = 0 }
        /^   State=(MIXED|ALLOCATED)/ { busy = 1 }
        /^   Extra=cluster1 at=[0-9]+ / && busy && name ~ /^[A-Za-z0-9_-]+$/ {
            print name, $2
            if (last[name] == $2) next
            line = "cluster1 " $2
            for (i = 3; i <= NF; i++) if ($i ~ /^card=/) line = line " " $i
            file = day "/" name
            print line >>file
            close(file)
        }' >last.new && mv last.new last
}

record_cards() {
    nodes=$(gpu_nodes)
    [ -n "$nodes" ] || return 0
    new=$(SLURM_TIME_FORMAT=%s squeue --all --noheader --states running --nodelist "$nodes" --format '%A %S' |
        while read -r id start; do [ -e "jobs/$id-$start" ] || echo "$id"; done | paste -sd,)
    [ -n "$new" ] || return 0
    list_job_cards --jobs "$new" | awk '
        NF == 1 { close(file); file = "jobs/" $1; printf "" >file; next }
        { print substr($0, length($1) + 1) >file }'
}

# show_job_cards JOB: those of its last run.
show_job_cards() {
    [ -r "$HISTORY" ] || return 0
    section cards
    for file in "$HISTORY/jobs/$1"-*; do :; done
    [ ! -e "$file" ] || cat "$file"
}

# show_samples SINCE UNTIL MOST NODE...: at most MOST for each node, evenly spread.
show_samples() {
    since=$1 until=$2 most=$3
    shift 3
    for node in "$@"; do
        section "samples $node"
        cat "$HISTORY"/[0-9]*/"$node" 2>/dev/null | awk -v since="$since" -v until="$until" -v most="$most" '
            { at = substr($2, 4) + 0; slot = int((at - since) * most / (until - since + 1)) }
            at >= since && at <= until && !(slot in shown) { shown[slot]; print }'
    done
}
