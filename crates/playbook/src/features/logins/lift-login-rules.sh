# shellcheck shell=sh
# Takes the rules for logins back.

lift_login_rules() {
    cd /run/cluster-logins || return 0
    # PAM sets no rules without it.
    rm -f lock /run/cluster-guards/logins
    for file in limits.*; do lift_limits "${file#*.}"; done
    for file in devices.*; do lift_devices "${file#*.}"; done
    lift_weight
}

lift_limits() { reset_slice "limits.$1" "user-$1.slice" MemoryMax=infinity MemorySwapMax=infinity CPUQuota=; }

lift_devices() {
    [ ! -e "notice.$1" ] || rm "notice.$1"
    reset_slice "devices.$1" "user-$1.slice" DevicePolicy=auto DeviceAllow=
}

lift_weight() { reset_slice weight user.slice CPUWeight=; }

# reset_slice FILE SLICE PROPERTY...: only if FILE shows that we set them.
reset_slice() {
    [ -e "$1" ] || return 0
    mark=$1 unit=$2
    shift 2
    systemctl set-property --runtime "$unit" "$@" || return 0
    # They would hide a site's own settings. `systemctl revert` would delete those too.
    for property in "$@"; do rm -f "/run/systemd/system.control/$unit.d/50-${property%%=*}.conf"; done
    rm "$mark"
}
