# shellcheck shell=sh
# What automatic updates do to the NVIDIA driver. Changes nothing.

# held_updates PATTERN: on one line, the first few packages that match and have an update waiting.
held_updates() {
    apt-get --simulate -o Dir::Log::Planner= dist-upgrade 2>/dev/null | sed -n 's/^Inst \([^ ]*\) \[.*/\1/p' |
        grep -E "^($1)" | sort -t- -k1,2 | awk '/^linux-/ ? kernel++ < 2 : other++ < 3' | paste -sd,
}

show_held_updates() { section held-updates; held_updates "$1"; }

# show_exposed_driver PATTERN: the driver's packages that unattended-upgrades may replace.
show_exposed_driver() {
    has unattended-upgrade || return 0
    settings=$(apt-config dump)
    ! echo "$settings" | grep -qx 'APT::Periodic::\(Enable\|Unattended-Upgrade\) "0";' || return 0
    echo "$settings" | grep -q '^APT::Periodic::Unattended-Upgrade ' || return 0
    spared=$(echo "$settings" | sed -n 's/^Unattended-Upgrade::Package-Blacklist:: "\(.*\)";/\1/p' | paste -sd'|')
    section exposed-driver
    dpkg-query -W -f '${db:Status-Abbrev}${Package}\n' | sed -n 's/^ii *//p' | grep -E "^($1)" |
        grep -v 'container\|docker\|^linux-\|prime\|settings\|toolkit' | grep -vP "^(${spared:-\$})"
}
