# shellcheck shell=sh
# The link between a lab and its cloud, as `up` and `doctor` deal with it. link.sh runs it.

# make_link_key ADDRESS: the private half never leaves this host.
make_link_key() (
    umask 077
    cd /etc/cluster-link || exit 1
    rm -f key.pub
    wg genkey >key
    echo "$(wg pubkey <key) $1" >key.new
    sync key key.new
    mv key.new key.pub
)

show_gateway_copy() { [ ! -e /etc/cluster-link/gateway.json ] || { section gateway && cat /etc/cluster-link/gateway.json; }; }

forget_cloud() { rm -f "$STATE/cloud.json" /run/cluster-spending.json /run/cluster-spending-alert; }

answers() { ping -n -q -c 1 -W 2 "$@" >/dev/null 2>&1; }

# try_servers HOST:PORT...
try_servers() {
    for server in "$@"; do
        # shellcheck disable=SC2016 # For bash to expand.
        if timeout 5 bash -c 'exec 4<>"/dev/tcp/$0/$1"' "${server%:*}" "${server##*:}" 2>/dev/null; then section reached && return; fi
    done
}

# try_link GATEWAY MTU SECONDS
try_link() {
    section link
    if ! systemctl is-active --quiet cluster-link; then
        echo stopped
    elif ! wait_until "$3" answers "$1"; then
        wg show cluster0 latest-handshakes | awk '{ print $2 ? "silent" : "no-handshake" }'
    elif wait_until 6 answers -M "do" -s $(($2 - 28)) "$1"; then
        echo works
    else
        echo only-small
    fi
}
