#!/bin/sh
# install_into ROOT SOURCES PACKAGE...: installs from the real archive, with no daemon started.
# The recipes that extend an image begin with this file, in a mount namespace of their own.
set -eu

install_into() {
    target=$1 sources=$2
    shift 2
    mount -t proc proc "$target/proc"
    mount --rbind /dev "$target/dev"
    for file in /etc/resolv.conf /etc/hosts; do
        touch "$target$file"
        mount --bind "$file" "$target$file"
    done
    mount --bind "$sources" "$target/etc/apt/sources.list"
    printf '#!/bin/sh\nexit 101\n' >"$target/usr/sbin/policy-rc.d"
    chmod +x "$target/usr/sbin/policy-rc.d"
    chroot "$target" apt-get update -qq
    DEBIAN_FRONTEND=noninteractive chroot "$target" apt-get install -qq --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io "$@" >/dev/null
    umount --lazy "$target/proc" "$target/dev" "$target/etc/resolv.conf" "$target/etc/hosts" \
        "$target/etc/apt/sources.list"
    rm -f "$target/usr/sbin/policy-rc.d" "$target"/var/lib/apt/lists/*_* "$target"/var/cache/apt/*.bin
}
