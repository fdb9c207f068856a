#!/bin/sh
# Written by `cluster up`. restic, on the cluster's snapshots. It only reads, unless ACCESS is `write`.
[ -n "${ACCESS:-}" ] || set -- --no-lock "$@"
# /tmp can be small, or in memory.
export TMPDIR=/var/cache/cluster-snapshots
exec restic --repo rclone: -o "rclone.program=/usr/local/sbin/cluster-snapshots carry ${ACCESS:-read}" \
    --password-file /var/lib/cluster/snapshots/key --cache-dir "$TMPDIR" "$@"
