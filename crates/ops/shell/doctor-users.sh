# shellcheck shell=sh
# Does what people do on a node, with their rights. Changes nothing.

# attempt LABEL USER COMMAND...: a section for it if it fails.
attempt() {
    label=$1 who=$2
    shift 2
    words=$(as_user "$who" 20 "$@" 2>&1) && return 0
    section "failed $label"; printf '%s\n' "$words"
    return 1
}

try_scratch() { for path in /tmp /dev/shm; do attempt "scratch $path" nobody test -w "$path/."; done; }

# `srun --help` loads the site's plugins.
try_slurm_commands() {
    attempt munge nobody munge --no-input --output /dev/null &&
        attempt slurm nobody sinfo && attempt slurm nobody sh -c 'srun --help >/dev/null'
}

# try_gpus DEVICE...
try_gpus() {
    for device in "$@" /dev/nvidiactl /dev/nvidia-uvm; do
        [ ! -e "$device" ] || attempt "device $device" nobody test -w "$device" || return 0
    done
    attempt gpus nobody sh -c 'nvidia-smi -L | grep -q "^GPU "'
}

try_people() {
    for person in "$@"; do
        if home=$(getent passwd "$person" | cut -d: -f6 | grep .); then
            # shellcheck disable=SC2016
            attempt "home $person" "$person" sh -c 'cd "$0" && [ -w . ] || { ls -ld "$0"; exit 1; }' "$home"
        else
            section "failed account $person"
        fi
    done
}

show_names() {
    section names
    # shellcheck disable=SC2016
    as_user nobody 30 sh -c 'for name; do echo "$name $(getent ahostsv4 "$name" | head -n 1)"; done' sh "$@"
}
