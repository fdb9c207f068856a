# shellcheck shell=sh
# Runs before slurmctld's first start with a restored queue, and holds the jobs that may have run already.
# Only a slurmctld can change that queue, so this starts one that no node calls and that starts no job.

NOTE='restore: it may have run already'

# settle_queue STATE_DIRECTORY: src/commands/restore/jobs.rs writes `restored` there, and reads `restored-jobs`.
settle_queue() {
    evidence=$1/restored outcome=$1/restored-jobs ends=$1/restored-ends
    [ -e "$evidence" ] || return 0
    # Debian 12 runs this as root.
    touch "$outcome" && chown -h slurm: "$outcome"
    work=$(mktemp -d)
    trap 'stop_closed_controller; rm -rf "$work"' EXIT
    trap 'exit 1' TERM
    start_closed_controller
    squeue --all --array --noheader --states PENDING,CONFIGURING,RUNNING,SUSPENDED \
        --Format 'JobArrayID:|,JobID:|,ArrayJobID:|,State:|,BatchFlag:|,BatchHost:|,PriorityLong:|,UserName:|,Dependency:' >"$work/queue"
    choose_orders "$evidence" "$work/queue" >"$work/orders"
    # First, since a cancelled job would start those that wait for its failure.
    hold_dependents "$work/orders" "$work/queue" | cat - "$work/orders" >"$work/all-orders"
    while read -r order jobs owner; do
        "$order" "$jobs" "$owner" || has_ended "$jobs" || fail "job $jobs could not be kept from running again"
    done <"$work/all-orders"
    stop_closed_controller
    sync -f "$1"
    rm "$evidence"
}

start_closed_controller() {
    chmod 755 "$work"
    ln -s /etc/slurm/* "$work"
    rm "$work/slurm.conf"
    sed -e 's/^SlurmctldPort=.*/SlurmctldPort=6816/' -e '/^PartitionName=/ { s/ State=[A-Za-z]*//I; s/$/ State=DOWN/; }' \
        /etc/slurm/slurm.conf >"$work/slurm.conf"
    export SLURM_CONF="$work/slurm.conf"
    slurmctld -D -f "$SLURM_CONF" &
    daemon=$!
    wait_until 50 closed_controller_answers
}

closed_controller_answers() {
    kill -0 "$daemon" 2>/dev/null || fail "slurmctld does not start with the backup's queue"
    timeout 2 scontrol ping 2>/dev/null | grep -q ' is UP'
}

# It saves its state as it ends.
stop_closed_controller() {
    [ -n "${daemon:-}" ] && kill "$daemon" 2>/dev/null || return 0
    ending=$daemon daemon=
    wait "$ending"
}

# choose_orders EVIDENCE QUEUE: prints "ORDER JOBS OWNER". The tasks of an array share a line.
choose_orders() {
    awk -F'|' '
        function add(order,    part, key) {
            if (split($1, part, "_") == 1) { print order, $1, $8; return }
            key = order "|" part[1] "|" $8
            tasks[key] = tasks[key] "," part[2]
            if (++count[key] % 1000 == 0) flush(key)
        }
        function flush(key,    part) {
            split(key, part, "|")
            if (tasks[key] != "") print part[1], part[2] "_[" substr(tasks[key], 2) "]", part[3]
            tasks[key] = ""
        }
        function end(order) {
            if ("taken" in time) print "note_end", $2, ($2 in time) ? time[$2] : time["taken"]
            print order, $1, $8
        }
        FILENAME == ARGV[1] && /^(taken|ended) / { count_of_words = split($0, word, " "); time[word[count_of_words - 1]] = word[count_of_words] }
        FILENAME == ARGV[1] { known[$0]; next }
        $4 == "PENDING" {
            is_held = $7 == 0
            was_launched = ("launched " $2) in known || ($1 ~ /_/ && "launched later" in known)
            if (("waits " $1) in known) { if (is_held) add("release") }
            else if (("held-by-admin " $1) in known) add("hold_for_admin")
            else if (("held-by-owner " $1) in known) { if (!is_held) add("hold_for_owner") }
            else if (is_held) { if (was_launched || "queue-known" in known) add("note_held") }
            else if (was_launched || !("all-launches-known" in known)) add("hold_waiting")
            next
        }
        $5 == 0 { if (!(("allocated " $2) in known || "some-unasked" in known)) end("cancel"); next }
        ("runs " $6 " " $2) in known { next }
        ("unasked " $6) in known { print "forbid_rerun", $1, $8; next }
        { end("hold_ended") }
        END { for (key in tasks) flush(key) }
    ' "$1" "$2"
}

# hold_dependents ORDERS QUEUE: orders for the waiting jobs that depend on one whose true end is not known.
hold_dependents() {
    awk '
        FILENAME == ARGV[1] {
            sub(/_.*/, "", $2)
            if ($1 ~ /^(cancel|hold_ended|hold_waiting)$/) unknown[$2]
            if ($1 == "hold_waiting") has_order[$2]
            next
        }
        {
            split($0, field, "|")
            job = field[3]
            if (field[4] != "PENDING" || field[7] == 0 || job in has_order) next
            for (count = split(field[9], part, ":"); count > 1; count--) if ((part[count] + 0) in unknown) has_order[job]
            if (job in has_order) print "hold_waiting", job, field[8]
        }' "$1" "$2"
}

# A job whose time limit has passed can end at any moment.
has_ended() { [ -z "$(squeue --all --noheader --jobs "${1%%_*}" --states PENDING,CONFIGURING,RUNNING,SUSPENDED)" ]; }

release() { scontrol release "$1" || true; }

hold_for_admin() { scontrol hold "$1"; }

hold_for_owner() { scontrol uhold "$1"; }

# Its owner may release it.
hold_waiting() { scontrol uhold "$1" && note_held "$@"; }

# Slurm refuses to requeue a job that was submitted with --no-requeue.
hold_ended() { if scontrol requeuehold "$1"; then note_held "$@"; else cancel "$@"; fi; }

note_held() {
    scontrol update "JobId=$1" "AdminComment=$NOTE" || true
    echo "held $1 $2" >>"$outcome"
}

# note_end JOB TIME: Slurm takes the present for its end, and mend-history.sh puts that right.
note_end() { echo "$1 $2" >>"$ends" && chown -h slurm: "$ends"; }

cancel() { scancel "$1" && echo "cancelled $1 $2" >>"$outcome"; }

# Its node did not answer. If the job has ended there, Slurm must not start it again.
forbid_rerun() { scontrol update "JobId=$1" Requeue=0; }
