# shellcheck shell=sh
# People's accounts, groups, homes, directory entries and associations.

# create_person NAME UID GID HOME EXPIRY: with no password, and no home yet.
create_person() {
    create_group "$1" "$3"
    useradd --badname --uid "$2" --gid "$1" --no-create-home --no-log-init --home-dir "$4" \
        --shell /bin/bash --password '*' --expiredate "$5" "$1"
}

# create_people PROGRAM NAME:UID:GID:HOME:EXPIRY...: useradd rewrites all account files for each person.
# So it makes the first account, with the host's own defaults, and PROGRAM copies that for the others.
create_people() {
    program=$1
    create_listed_person "$2"
    model=${2%%:*}
    shift 2
    printf '%s\n' "$@" >/run/cluster/new-people
    # shellcheck disable=SC2016
    are_plain_accounts "$model" /run/cluster/new-people &&
        MODEL=$model NEW_PEOPLE=/run/cluster/new-people PROGRAM=$program VISUAL='sh -c "$PROGRAM"' vipw --quiet &&
        return 0
    # useradd deals with anything unusual, or says what is wrong.
    for line in "$@"; do create_listed_person "$line"; done
}

create_listed_person() {
    IFS=: read -r name uid gid home expiry <<END
$1
END
    create_person "$name" "$uid" "$gid" "$home" "$expiry"
}

# are_plain_accounts MODEL LIST: useradd adds no groups by default, and no directory has a name or id.
# Above 60000 it gives no subordinate ids, so all uids must be on one side of that.
are_plain_accounts() {
    [ "$(id -G "$1")" = "$(id -g "$1")" ] &&
        awk -F: -v model="$(id -u "$1")" '($2 > 60000) != (model > 60000) { exit 1 }' "$2" &&
        [ -z "$(cut -d: -f1,2 "$2" | tr : '\n' | xargs getent passwd)" ] &&
        [ -z "$(cut -d: -f1,3 "$2" | tr : '\n' | xargs getent group)" ]
}

# await_directory PERSON: SSSD says that it has started before it can answer.
await_directory() { wait_until 60 getent -s sss passwd "$1" >/dev/null || true; }

# A package may have made it since the plan. One that a directory has gets a local line with that
# gid, to hold the members; with a prefix, groupadd does not ask the directory.
create_group() {
    cut -d: -f1 /etc/group | grep -qxF "$1" && return 0
    known=$(getent group "$1" | cut -d: -f3)
    groupadd ${known:+--prefix /.} --gid "${known:-$2}" "$1"
}

set_expiry() { usermod --expiredate "$2" "$1"; }

set_home() { usermod --home "$2" "$1"; }

# join_group GROUP PERSON...: all at once, unless gpasswd refuses the whole list, as for a member who is gone.
join_group() {
    group=$1
    shift
    wait_until 60 getent passwd "$@" >/dev/null || true
    members=$({ members_of "$group" && printf '%s\n' "$@"; } | awk 'NF && !seen[$0]++' | paste -sd,)
    [ $# -gt 1 ] && gpasswd --members "$members" "$group" 2>/dev/null && return 0
    for person in "$@"; do gpasswd --add "$person" "$group"; done
}

members_of() { awk -F: -v group="$1" '$1 == group { print $4 }' /etc/group | tr , '\n'; }

leave_group() {
    if members_of "$2" | grep -qxF "$1"; then gpasswd --delete "$1" "$2"; fi
}

# make_homes DIRECTORY: a share can be open to everyone, so anyone may have made a part of it first.
make_homes() {
    timeout 30 mkdir -p "$1/" || {
        echo "root can't write in $1 from this node; make the homes on its server"
        return 1
    }
    part=$1 unsafe=$(find "$1/." -maxdepth 0 -perm -0002 ! -perm -1000)
    while [ -n "$part" ] && [ -z "$unsafe" ]; do
        if [ "$part" = "$1" ] || [ -n "$(find "${part%/*}/." -maxdepth 0 -perm -0002)" ]; then
            unsafe=$(find "$part" "$part/." -maxdepth 0 ! -uid 0 -print -quit)
        fi
        part=${part%/*}
    done
    [ -z "$unsafe" ] || {
        echo "${unsafe%/.} is not root's alone, so someone could take over any home in it"
        return 1
    }
}

# make_home PATH UID GID: it appears whole, or not at all.
make_home() {
    [ "${1%/*}" = "${safe_homes:-}" ] || make_homes "${1%/*}"
    safe_homes=${1%/*}
    if is_there "$1"; then
        owner=$(stat -L -c %u "$1")
        [ "$owner" != "$2" ] || return 0
        echo "$1 belongs to uid $owner; move it away, or hand it over with: chown -hR $2:$3 $1"
        return 1
    fi
    new_home=${1%/*}/.${1##*/}.cluster-new
    ! is_there "$new_home" || rm -rf --one-file-system "$new_home"
    mkdir -m 700 "$new_home"
    [ ! -d /etc/skel ] || cp -RP /etc/skel/. "$new_home"
    chown -hR "$2:$3" "$new_home"
    mv -T "$new_home" "$1"
}

# put_entry ADDITION MODIFICATION: both in LDIF.
put_entry() {
    status=0
    words=$(printf %s "$1" | ldapmodify -Q -Y EXTERNAL -H ldapi:/// 2>&1) || status=$?
    case $status in
    0) ;;
    68) printf %s "$2" | ldapmodify -Q -Y EXTERNAL -H ldapi:/// ;;
    *) echo "$words" && return 1 ;;
    esac
}

# sacctmgr also fails when there was nothing to do.
manage() {
    words=$(timeout 300 sacctmgr --immediate "$@" 2>&1) && return 0
    echo "$words" | grep -qi 'nothing \(new \)\?\(added\|modified\)\|already exist\|affect anything' && return 0
    echo "$words"
    return 1
}

# set_associations CLUSTER ACCOUNT ALLOWED BARRED: none is deleted, which would end its jobs.
set_associations() {
    manage add cluster "$1"
    manage add account "$2" "Cluster=$1"
    if [ -n "$3" ]; then
        respell_users "$3"
        manage add user "Name=$3" "Cluster=$1" "Account=$2"
        sacctmgr --noheader --parsable2 show associations "Cluster=$1" "User=$3" Format=User,Account,MaxSubmitJobs |
            while IFS='|' read -r person account most; do
                [ "$most" != 0 ] || manage modify user where "Name=$person" "Cluster=$1" "Account=$account" set MaxSubmitJobs=-1
            done
    fi
    # In every account, since `sbatch -A` can name any.
    [ -z "$4" ] || manage modify user where "Name=$4" "Cluster=$1" set MaxSubmitJobs=0
}

# respell_users NAMES: the database takes `ann` for `Ann`, but Slurm looks the uid up by the spelling that is stored.
respell_users() {
    { echo "$1" | tr , '\n' | sed 's/^/wanted /' && sacctmgr --noheader --parsable2 show users Format=User; } |
        awk '$1 == "wanted" && NF == 2 { wanted[tolower($2)] = $2; next }
            tolower($0) in wanted && wanted[tolower($0)] != $0 "" { print $0, wanted[tolower($0)] }' |
        while read -r old new; do manage modify user where "Name=$old" set "NewName=$new"; done
}

# set_gpu_limit CLUSTER ACCOUNT COUNT PERSON QOS: with no person, for everyone. The QOS may be empty too.
set_gpu_limit() {
    wait_until 30 knows_gpus || true
    manage modify user where "Cluster=$1" "Account=$2" ${4:+"Name=$4"} set "GrpTRES=gres/gpu=$3"
    if [ -n "$5" ]; then
        has_qos "$5" || if has_qos "$1.$2"; then copy_qos "$1.$2" "$5"; else copy_qos normal "$5"; fi
        set_qos_limit "$5" "$3"
    fi
    # Slurm moves no job that has started, or that is over the limit by itself.
    squeue --all --noheader --states PENDING ${4:+"--user=$4"} --format '%F %U %q' 2>/dev/null | sort -u |
        awk -v ours="$1.$2" -v qos="${5:-normal}" '
            $2 != 0 && $3 != qos && ($3 == "normal" || index($3, ours) == 1) { print "update JobId=" $1, "QOS=" qos }' |
        scontrol >/dev/null 2>&1 || true
}

has_qos() { [ -n "$(sacctmgr --noheader --parsable2 show qos "Name=$1" Format=Name)" ]; }

# copy_qos OLD NEW: jobs that move to NEW keep the limits that an admin has set on OLD.
copy_qos() {
    fields=Priority,GraceTime,UsageFactor,MaxWall,MaxJobsPerUser,MaxSubmitJobsPerUser,MaxTRESPerUser,MaxTRES,MaxTRESPerNode
    fields=$fields,MaxTRESMins,MinTRES,MaxJobsPerAccount,MaxTRESPerAccount,GrpJobs,GrpSubmitJobs,GrpTRES
    settings=$(sacctmgr --noheader --parsable2 show qos "Name=$1" "Format=$fields" |
        awk -F '|' -v fields="$fields" '{ split(fields, names, ","); for (i = 1; i <= NF; i++) if ($i != "") print names[i] "=" $i }')
    # shellcheck disable=SC2086
    manage add qos "$2" Flags=DenyOnLimit $settings
}

# set_qos_limit QOS COUNT
set_qos_limit() {
    wait_until 30 knows_gpus || true
    manage add qos "$1" Flags=DenyOnLimit
    manage modify qos where "Name=$1" set "MaxTRESPerUser=gres/gpu=$2"
}

knows_gpus() { sacctmgr --noheader --parsable2 show tres | grep -q '^gres|gpu|'; }
