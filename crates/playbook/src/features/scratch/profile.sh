# shellcheck shell=sh
# Written by `cluster up`; `cluster down` takes it back.
# With no value, `rm -rf $SCRATCH/*` would delete a person's home. Each job gets its own node's.
if [ -z "${SCRATCH:-}" ]; then
    SCRATCH=$(readlink /var/spool/cluster-job-tmp) || SCRATCH=/var/lib/cluster-scratch/.jobs
    export SCRATCH="${SCRATCH%/*}/${LOGNAME:-$(id -un)}"
fi
