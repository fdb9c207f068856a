# shellcheck shell=sh
# Finds out at which of its addresses another host is reached. Two separate networks can use the same
# numbers, so only that host's own SSH key counts as an answer.

# show_host_keys ADDRESS PORT [ADDRESS PORT]...: all at once. Each line has an address and a key.
show_host_keys() {
    section keys
    while [ $# -gt 0 ]; do
        ssh-keyscan -T 3 -t ed25519,ecdsa -p "$2" "$1" 2>/dev/null | sed -n "s/^[^# ][^ ]* /$1 /p" &
        shift 2
    done
    wait
}
