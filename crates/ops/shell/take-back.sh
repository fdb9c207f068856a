# shellcheck shell=sh
# The controller's copy of the last config that Slurm ran with.

each_slurm_file() {
    for file in "$1"/*.conf "$1"/*.lua; do
        [ ! -f "$file" ] || [ "${file##*/}" = slurmdbd.conf ] || "$2" "$file"
    done
}

# Until slurmctld has started again, the files in /etc may be ones that it has never read.
keep_slurm_config() {
    [ ! -e "$STATE/previous/pending" ] || return 0
    rm -rf "$STATE/previous"
    mkdir -m 700 "$STATE/previous"
    each_slurm_file /etc/slurm copy_to_previous
    sync -f "$STATE/previous"
    : >"$STATE/previous/pending"
}

show_kept_config() { [ ! -e "$STATE/previous/pending" ] || section kept; }

keep_copy() { [ ! -e "$1" ] || cp -p "$1" "$1.previous"; }

take_copy_back() { [ ! -e "$1.previous" ] || mv "$1.previous" "$1"; }

copy_to_previous() { cp -a "$1" "$STATE/previous/"; }

take_slurm_config_back() {
    [ -e "$STATE/previous/slurm.conf" ]
    : >"$STATE/previous/pending"
    mark_restart slurmctld
    each_slurm_file /etc/slurm remove_if_new
    each_slurm_file "$STATE/previous" copy_back
    start_service slurmctld
}

remove_if_new() {
    [ -e "$STATE/previous/${1##*/}" ] || [ ! -e "$WRITTEN/$(flat_name "$1")" ] || remove_file "$1"
}

copy_back() {
    path=/etc/slurm/${1##*/}
    ! cmp -s "$1" "$path" || return 0
    staged=/etc/slurm/.${1##*/}.cluster-new
    cp -aT "$1" "$staged"
    commit_file "$path"
    note_written "$path"
}
