# shellcheck shell=bash
# Written by `cluster up`; `cluster down` takes it back.
# Outside a job nvidia-smi finds no GPU, and does not say why.
nvidia-smi() {
    command nvidia-smi "$@"
    local status=$? notice=/run/cluster-logins/notice.$UID
    if grep -qs '^The GPUs' "$notice" && grep -q '^0::/user.slice/' /proc/self/cgroup; then cat "$notice" >&2; fi
    return "$status"
}
