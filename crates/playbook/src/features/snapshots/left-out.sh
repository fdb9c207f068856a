# shellcheck shell=sh
# What the snapshots leave out.

# use_left_out MIB NAME...: a name can have several parts, as in `.conda/envs`.
use_left_out() {
    largest_mib=$1
    shift
    left_out_names=$(printf '%s\n' "$@")
}

# walk_kept PATH EXPRESSION...: runs find on all that has no left-out name, and prints the rest by $on_name.
walk_kept() {
    top=$1
    shift
    set -- \) -prune -printf "${on_name:-}" -o "$@"
    for name in $left_out_names; do set -- -o -path "*/$name" "$@"; done
    find "$top" \( -false "$@" 2>/dev/null || true
}

# list_left_out PATH: as the person. Each entry is a reason, a space and a path, and ends with a NUL.
list_left_out() {
    above=${1%/*}
    while [ -n "$above" ]; do
        for name in $left_out_names; do case $above in */"$name") printf 'name %s\000' "$above" && return ;; esac; done
        for marker in CACHEDIR.TAG conda-meta; do [ ! -e "$above/$marker" ] || printf 'marker %s\000' "$above"; done
        above=${above%/*}
    done
    on_name='name %p\0'
    walk_kept "$1" \( -name CACHEDIR.TAG -o -name conda-meta \) -prune -printf 'marker %h\0' -o \
        -type f -size "+${largest_mib}M" -printf 'size %p\0' -o -type d ! -path "$1" -fstype fuse.sshfs -prune -printf 'mount %p\0'
}

# shellcheck disable=SC2154
do_left_out_task() { [ "$task" != left-out ] || list_left_out "$task_argument"; }
