#!/bin/sh
# Written by `cluster up`. guard-credentials on|off: only root may ask the metadata service, which
# hands out the credentials that launch instances.

# rule PROGRAM CHAIN MATCH...
rule() {
    program=$1
    shift
    if [ "$mode" = on ]; then
        "$program" -w -C "$@" -j REJECT 2>/dev/null || "$program" -w -I "$@" -j REJECT
    else
        "$program" -w -D "$@" -j REJECT || true
    fi
}

set -e
mode=$1
rule iptables OUTPUT -d 169.254.169.254 -m owner --uid-owner 1-4294967294
[ ! -e /proc/net/if_inet6 ] || rule ip6tables OUTPUT -d fd00:ec2::254 -m owner --uid-owner 1-4294967294
