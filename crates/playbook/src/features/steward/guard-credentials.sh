#!/bin/sh
# Written by `cluster up`. guard-credentials on|off: only root and EC2 Instance Connect may ask the
# metadata service, which hands out the credentials that launch instances.

# rule PROGRAM RULE...: a later one comes first.
rule() {
    program=$1
    shift
    if [ "$mode" = on ]; then
        "$program" -w -C OUTPUT "$@" 2>/dev/null || "$program" -w -I OUTPUT "$@"
    else
        "$program" -w -D OUTPUT "$@" || true
    fi
}

# guard PROGRAM ADDRESS
guard() {
    rule "$1" -d "$2" -m owner --uid-owner 1-4294967294 -j REJECT
    # sshd asks for an admin's key as this account, which nobody can log in to.
    [ -z "$connect" ] || rule "$1" -d "$2" -m owner --uid-owner "$connect" -j ACCEPT
}

set -e
mode=$1
connect=$(awk -F: '$1 == "ec2-instance-connect" && $3 < 1000 { print $3 }' /etc/passwd)
guard iptables 169.254.169.254
[ ! -e /proc/net/if_inet6 ] || guard ip6tables fd00:ec2::254
