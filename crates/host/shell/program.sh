# shellcheck shell=sh
# The `cluster` of the controller and of the login nodes.

PROGRAM=/usr/local/lib/cluster/cluster
PROGRAM_LINK=/usr/local/bin/cluster

# Its two ends hold the linker's id and the places of its parts, so they tell builds apart.
show_program_sample() {
    [ -e "$PROGRAM" ] || return 0
    section program-sample
    [ ! -e "$PROGRAM_LINK" ] || { head -c 65536 "$PROGRAM" && tail -c 65536 "$PROGRAM"; } | sha256sum
}

show_program() {
    section machine; uname -m
    section libc; getconf GNU_LIBC_VERSION
    [ -e "$PROGRAM" ] && [ -e "$PROGRAM_LINK" ] || return 0
    section digest; sha256sum "$PROGRAM" | cut -d' ' -f1
    section version; "$PROGRAM" --version || true
}

# receive_program BYTES DIGEST VERSION [steward]
receive_program() {
    trap 'rm -f "$PROGRAM.part"' EXIT
    mkdir -p "${PROGRAM%/*}" "${PROGRAM_LINK%/*}"
    [ "$(free_kib "${PROGRAM%/*}")" -gt $(($1 / 1024 + 1024)) ] || fail 'No space left in /usr/local'
    section ready
    # All of it is read, even if it can't be written.
    head -c "$1" <&3 | { cat >"$PROGRAM.part" || cat >/dev/null; }
    echo "$2  $PROGRAM.part" | sha256sum --check --quiet
    chmod 755 "$PROGRAM.part"
    found=$("$PROGRAM.part" --version)
    [ "$found" = "cluster $3" ] || fail "it is $found, and this is $3"
    [ -z "${4:-}" ] || "$PROGRAM.part" steward check
    sync "$PROGRAM.part"
    mv "$PROGRAM.part" "$PROGRAM"
    # An admin's own `cluster` stays.
    [ -e "$PROGRAM_LINK" ] || ln -sf "$PROGRAM" "$PROGRAM_LINK"
}

remove_program() {
    [ "$(readlink "$PROGRAM_LINK")" != "$PROGRAM" ] || rm "$PROGRAM_LINK"
    rm -f "$PROGRAM" "$PROGRAM.part"
    [ ! -d "${PROGRAM%/*}" ] || rmdir --ignore-fail-on-non-empty "${PROGRAM%/*}"
}
