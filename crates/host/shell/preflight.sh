# shellcheck shell=sh
# Looks for what would make a plan fail halfway. Changes nothing.

# try_install PACKAGE...: with no cache or log named, apt writes none.
try_install() {
    # After a power cut, dpkg has work to finish first.
    [ -z "$(ls /var/lib/dpkg/updates)" ] || return 0
    section half-configured
    dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^half-configured //p'
    # A new machine has no lists yet.
    [ -n "$(find /var/lib/apt/lists -name '*_Packages*' -print -quit)" ] || return 0
    section trial
    apt-get install --simulate --no-install-recommends -o APT::Cmd::Pattern-Only=true \
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Dir::Log::Planner= "$@" 2>&1 |
        grep '^Remv \|^E: \|Depends:'
    # Another apt may be in the middle of its work.
    ! grep -q ":$(stat -c %i /var/lib/dpkg/lock-frontend) " /proc/locks || section apt-is-busy
}

check_masks() {
    section masked
    systemctl show -p Id,LoadState "$@" | awk -v RS= '/LoadState=masked/' | sed -n 's/^Id=//p'
}

check_state_disk() { words=$(require_saveable_state 2>&1) || { section unsaveable-state; echo "$words"; }; }

# check_port UNIT PORT
check_port() {
    if is_listening "$2" && [ "$(unit_property "$1" MainPID)" = 0 ]; then section "port $2 $1"; fi
}

# Not even root can write to an immutable file, or on a disk that is mounted read-only.
check_writable() {
    section unwritable
    for path in "$@"; do
        parent=${path%/*}
        while [ -n "$parent" ] && [ ! -e "$parent" ]; do parent=${parent%/*}; done
        if [ ! -d "$parent/" ] || [ ! -w "$parent/" ]; then
            echo "${parent:-/}"
        elif [ ! -L "$path" ] && [ -e "$path" ] && { [ -d "$path" ] || [ ! -w "$path" ]; }; then
            echo "$path"
        fi
    done
}

# munged refuses to start under a directory that others could change. Ubuntu's /var/log is open to
# the group syslog, which munged allows. Some guides give /var/spool to `slurm`.
check_parents() {
    slurm_uid=$(id -u slurm 2>/dev/null) || slurm_uid=0
    section unsafe-parents
    find -H / /etc /run /var /var/lib /var/log /var/spool -maxdepth 0 \( ! -user root \( ! -path /var/spool -o ! -uid "$slurm_uid" \) -o \
        ! -perm -a+x -o ! -perm -1000 \( -perm -o+w -o -perm -g+w ! -path /var/log \) ! -path /var/spool \) -printf '%p %u %m\n'
}

check_programs() {
    section missing-programs
    for path in "$@"; do [ -x "$path" ] || echo "$path"; done
}

# try_slurm_conf TEXT
try_slurm_conf() {
    has scontrol && file=$(mktemp -p /run) || return 0
    printf '%s\n' "$1" >"$file"
    words=$(SLURM_CONF=$file scontrol show hostnames check 2>&1) || { section rejected; printf '%s\n' "$words"; }
    rm "$file"
}
