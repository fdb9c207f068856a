#!/bin/sh
# baseline.sh HOST...: the least that makes a Slurm cluster, with no checks and no way back. The
# first host is the controller. The files in ./slurm go to every host, and $SSH logs in.
set -eu
controller=$1
head -c 128 /dev/urandom >slurm/munge.key

set_up() {
    daemons=slurmd
    [ "$1" != "$controller" ] || daemons='slurmctld slurmd'
    tar -c -C slurm . | $SSH "$1" "sudo sh -ec '
        printf \"#!/bin/sh\\nexit 101\\n\" >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
        mkdir -p /etc/slurm; tar -x -C /etc/slurm; cat /etc/slurm/hosts >>/etc/hosts
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends munge slurm-wlm logrotate </dev/null
        rm /usr/sbin/policy-rc.d
        install -o munge -m 400 /etc/slurm/munge.key /etc/munge/; rm /etc/slurm/munge.key
        systemctl restart munge $daemons'" >/dev/null
}

jobs=
for host in "$@"; do
    set_up "$host" &
    jobs="$jobs $!"
done
for job in $jobs; do wait "$job"; done
