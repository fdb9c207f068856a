#!/bin/sh
# Written by `cluster up`. cluster-link run|apply|stop: the WireGuard tunnel between the lab and its gateway.

DIRECTORY=/etc/cluster-link
DEVICE=cluster0
# It holds the private key, so it is in memory and for root alone.
CONFIG=/run/cluster-link/$DEVICE.conf
TABLE=188

# The file sets NETWORK, the cloud's addresses; GATEWAY, its address in the tunnel; ADDRESS, this host's; and MTU.
read_settings() {
    NETWORK='' GATEWAY='' ADDRESS='' MTU=''
    # shellcheck disable=SC1091
    . "$DIRECTORY/settings"
}

has_device() { [ -e "/sys/class/net/$DEVICE" ]; }

apply() {
    read_settings
    { echo '[Interface]' && echo "PrivateKey = $(cat "$DIRECTORY/key")" && cat "$DIRECTORY/wireguard.conf"; } >"$CONFIG" || return 1
    if has_device; then
        wg-quick strip "$CONFIG" | wg syncconf "$DEVICE" /dev/stdin && ip link set "$DEVICE" mtu "$MTU"
    else
        wg-quick up "$CONFIG"
    fi
}

# rule PRIORITY RULE...
rule() { [ -n "$(ip rule list priority "$1")" ] || ip rule add priority "$@"; }

# A lab host can have the same address inside the tunnel and outside. So only what is forwarded, or sent
# from GATEWAY, goes into the tunnel, and WireGuard drops what is for no peer.
route_as_gateway() {
    ip address replace "$GATEWAY/32" dev "$DEVICE"
    ip route replace default dev "$DEVICE" table "$TABLE"
    # The lab must not get at the metadata service, which hands out the gateway's credentials.
    rule 1882 iif "$DEVICE" prohibit || return 1
    rule 1881 iif "$DEVICE" to "$NETWORK" lookup main
    rule 1883 from "$GATEWAY" lookup "$TABLE"
    rule 1884 not iif lo lookup "$TABLE"
    echo 1 >/proc/sys/net/ipv4/ip_forward
}

route() {
    # Slurm and NFS go by the address that a packet comes from.
    if [ "$ADDRESS" = "$GATEWAY" ]; then route_as_gateway; else ip route replace "$NETWORK" dev "$DEVICE" src "$ADDRESS"; fi
}

run() {
    apply || exit 1
    # A lab host's address can come late in its boot.
    route || [ "$ADDRESS" != "$GATEWAY" ] || exit 1
    systemd-notify --ready
    while sleep 5 && has_device; do
        read_settings
        # A route goes whenever its address does, as at a DHCP renewal.
        route 2>/dev/null
        # Only a host that sends notices soon that the gateway has rebooted.
        [ "$ADDRESS" = "$GATEWAY" ] || ping -n -q -c 1 -W 1 "$GATEWAY" >/dev/null 2>&1
    done
    exit 1
}

umask 077
case $1 in
run) run ;;
apply) apply && route ;;
stop) ! has_device || ip link delete "$DEVICE" ;;
esac
