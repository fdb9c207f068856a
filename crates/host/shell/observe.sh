# shellcheck shell=sh
# Reads the state of resources. Changes nothing.

observe_packages() {
    section packages
    dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' "$@" ||
        # A name that dpkg does not know may be provided by another package.
        dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n'
}

observe_accounts() {
    section users; getent passwd "$@" | cut -d: -f1,3,4
    section groups; getent group "$@" | cut -d: -f1,3
}

observe_paths() {
    section paths; stat -L -c '%n %U %G %a' "$@"
    for path in "$@"; do [ -e "$path" ] || [ ! -L "$path" ] || echo "$path dangling"; done
    section digests; sha256sum "$@"
    section written; cat "$WRITTEN"/*
}

# observe_trees OWNER NEEDED READ_ONLY_FOR PATH...: one find for all, since a process costs more than its work.
observe_trees() {
    owner=$1 needed=$2 read_only_for=$3
    shift 3
    for path in "$@"; do
        shift
        [ ! -e "$path" ] || set -- "$@" "$path"
    done
    [ $# -gt 0 ] || return 0
    section wrong-trees
    with_wrong_access "$owner" "$needed" "$read_only_for" "$@" ||
        getent passwd "$owner" >/dev/null || printf '%s\n' "$@"
}

observe_contents() {
    for path in "$@"; do
        [ -f "$path" ] || continue
        section "content $path"; base64 -w0 "$path" || exit 1
    done
}

# Only what everyone on the host may read, and what is short enough to show.
observe_public() {
    for path in "$@"; do
        [ -z "$(find -L "$path" -maxdepth 0 -type f -perm -0004 -size -2048k)" ] || observe_contents "$path"
    done
}

observe_services() {
    section services; systemctl show -p Id,LoadState,ActiveState,UnitFileState "$@"
    section restart-marks; ls "$STATE/restart"
}

observe_firewall() {
    section firewall
    sed -n 's|^### tuple ### allow any any 0.0.0.0/0 any \([0-9.]*\) in\( .*\)*$|\1|p' \
        /etc/ufw/user.rules
}

observe_mounts() {
    section fstab; our_fstab_lines
    section mounted; cut -d' ' -f2 /proc/self/mounts
    section stale
    our_fstab_lines | while read -r _ path _; do ! is_stale "$path" || echo "$path"; done
}

observe_roots() {
    section roots
    for path in "$@"; do
        found=$(timeout 10 stat -c '%n %a %U %u %G %g' "$path") || continue
        if is_untouched "$path"; then echo "$found untouched"; else echo "$found used"; fi
    done
}

observe_people() {
    section people; cut -d: -f1,6 /etc/passwd
    section expiries; cut -d: -f1,8 /etc/shadow
    section members; cut -d: -f1,4 /etc/group
}

observe_homes() { section homes; timeout 20 stat -L -c %n:%u "$@"; }

observe_entries() {
    section entries
    timeout 20 ldapsearch -Q -LLL -o ldif-wrap=no -Y EXTERNAL -H ldapi:/// -b dc=cluster \
        dc ou cn uid uidNumber gidNumber homeDirectory loginShell shadowExpire
}

observe_associations() {
    section associations
    systemctl is-active --quiet slurmdbd || return 0
    timeout 20 sacctmgr --noheader --parsable2 show associations "Cluster=$1" \
        Format=Account,User,MaxSubmitJobs,GrpTRES
}

observe_qos() {
    section qos
    systemctl is-active --quiet slurmdbd || return 0
    timeout 20 sacctmgr --noheader --parsable2 show qos Format=Name,MaxTRESPerUser
}
