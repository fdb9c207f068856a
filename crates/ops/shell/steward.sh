# shellcheck shell=sh
# The images and logs of the nodes that the steward launches.

SHIPPED=/var/cache/cluster-shipped

# Takes out all that is secret or tells one machine from another. It has never had the munge key.
clean_for_image() {
    systemctl stop munge
    rm -f /etc/munge/munge.key /etc/ssh/ssh_host_* /etc/ssh/cluster-keys/* \
        /home/*/.ssh/authorized_keys /root/.ssh/authorized_keys /var/lib/systemd/random-seed
    rm -rf /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/data /var/log/journal/*
    rm -f /var/log/cloud-init*.log
    : >/etc/machine-id
    apt-get clean
    sync
}

# The last bytes before an offset tell whether a log is still the one that was read.
sum_before() { head -c "$2" "$1" | tail -c 1000 | cksum | cut -d' ' -f1; }

# What has been written since mark_logs_shipped.
show_new_logs() {
    [ -d "$SHIPPED" ] || mkdir -m 700 "$SHIPPED"
    rm -f "$SHIPPED"/*.next
    for log in /var/log/slurm/*.log /var/log/cluster-steward.log /var/log/cloud-init-output.log \
        "$STATE/apt.log" /var/lib/cluster-hooks/*/*/log; do
        if [ ! -f "$log" ] || [ -L "$log" ]; then continue; fi
        mark=$SHIPPED/$(echo "$log" | tr / %) offset=0 sum=
        [ ! -e "$mark" ] || read -r offset sum <"$mark"
        [ "$(sum_before "$log" "$offset")" = "$sum" ] || offset=0
        end=$(stat -c %s "$log")
        [ "$end" -gt "$offset" ] || continue
        end=$((end - offset > 2000000 ? offset + 2000000 : end))
        name=$(basename "$log" .log)
        [ "$name" != log ] || name=hook-$(cat "${log%/*}/name")
        section "log $name"; head -c "$end" "$log" | tail -c "+$((offset + 1))"
        echo "$end $(sum_before "$log" "$end")" >"$mark.next"
    done
}

mark_logs_shipped() { for next in "$SHIPPED"/*.next; do [ ! -e "$next" ] || mv "$next" "${next%.next}"; done; }

# start_resume STARTER NODES: in a process of its own.
start_resume() { "$1" resume "$2"; }
