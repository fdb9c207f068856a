# shellcheck shell=sh
# What the guards of this host have to say. Changes nothing.

# Each guard keeps a file there. A line is a problem, a tab, and its remedy.
show_guard_problems() {
    section guard-problems
    for file in /run/cluster-guards/*; do [ ! -s "$file" ] || cat "$file"; done
}

# show_disk_report own|report|warnings: a file of the service that watches the disks.
show_disk_report() {
    section disk-report
    [ ! -s "/run/cluster-disks/$1" ] || cat "/run/cluster-disks/$1"
}

require_disk_report() { [ -e /run/cluster-disks/report ] || exit 0; }
