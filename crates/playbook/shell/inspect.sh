# shellcheck shell=sh disable=SC2154 # common.sh sets $content.
# Tries a database or a directory. A password is the content, and reaches no process list.

authorities=/etc/ssl/certs/ca-certificates.crt

decoded() { printf %s "$content" | base64 -d; }

use_authorities() {
    authorities=$(mktemp -p /run) || exit 1
    trap 'rm "$authorities"' EXIT
    decoded >"$authorities"
}

# Ends the script with what a client said.
refused() {
    section refused; printf '%s\n' "$1"
    exit 0
}

use_own_database() {
    [ -S "$1" ] || exit 0
    connection="--socket=$1"
}

database_client() { command -v mariadb || command -v mysql; }

# use_database HOST PORT USER TLS: none has a space.
use_database() {
    plain=--skip-ssl verified=--ssl-verify-server-cert
    has mariadb || plain='--ssl-mode=DISABLED --get-server-public-key' verified=--ssl-mode=VERIFY_IDENTITY
    security=$plain
    if [ "$4" = true ]; then
        [ -e "$authorities" ] || exit 0
        security="--ssl-ca=$authorities $verified"
    fi
    connection="--protocol=tcp --host=$1 --port=$2 --user=$3 $security"
    MYSQL_PWD=$(decoded)
    export MYSQL_PWD
}

# ask DATABASE SQL: what is not there yet is no failure.
ask() {
    # shellcheck disable=SC2086
    rows=$(timeout 60 "$(database_client)" --no-defaults $connection --connect-timeout=10 --batch \
        --execute="$2" ${1:+"$1"} 2>&1) && return 0
    case $rows in
    *'ERROR 1049'*) section absent; rows= ;;
    *'ERROR 1146'*) rows= ;;
    *) refused "$rows" ;;
    esac
}

add_database() { ask '' "CREATE DATABASE IF NOT EXISTS \`$1\`"; }

# inspect_database DATABASE CLUSTER STATE_DIRECTORY
inspect_database() {
    database_client >/dev/null || exit 0
    ask "$1" 'SELECT * FROM cluster_table WHERE deleted = 0'
    section clusters; printf '%s\n' "$rows" | grep '	'
    ask "$1" "SELECT MAX(id_job) FROM \`${2}_job_table\`"
    section last-job; printf '%s\n' "$rows"
    section saved-name; cat "$3/clustername" 2>/dev/null
}

# inspect_directory BASE BIND_NAME FILTER ATTRIBUTE URI...: one server that answers is enough.
inspect_directory() {
    has ldapsearch && [ -e "$authorities" ] || exit 0
    base=$1 name=$2 filter=$3 attribute=$4
    shift 4
    for uri in "$@"; do
        if found=$(search "$uri" 2>/dev/null); then
            section found; printf '%s\n' "$found" | grep -i "^$attribute: \|^uidNumber: \|^$"
            section local; cut -d: -f1,3 /etc/passwd
            return 0
        fi
    done
    # Only its debug output tells a bad certificate from a closed port.
    refused "$(search "$1" -d 1 2>&1 | grep '^TLS:\|^TLS certificate.*Error\|^ldap_[a-z_]*[(:].*([-0-9]*)$\|^[A-Z][a-z ]* ([0-9]*)$\|additional info')"
}

search() {
    server=$1
    shift
    case $server in ldap:*) set -- "$@" -ZZ ;; esac
    [ -z "$name" ] || set -- "$@" -D "$name" -y /dev/stdin
    decoded | LDAPTLS_CACERT=$authorities LDAPTLS_REQCERT=demand timeout 30 ldapsearch -x -LLL \
        -o nettimeout=10 -E pr=500/noprompt -H "$server" -b "$base" "$@" "$filter" "$attribute" uidNumber
}

# With what slurmdbd itself has been told.
use_stored_password() {
    use_content "$(sed -n 's/^StoragePass=//p' /etc/slurm/slurmdbd.conf |
        sed 's/^"\(.*\)"$/\1/; s/\\\(.\)/\1/g' | tr -d '\n' | base64 -w0)"
    # shellcheck disable=SC2034 # It belongs to inspect.sh.
    [ ! -e /etc/slurm/cluster-database-ca.pem ] || authorities=/etc/slurm/cluster-database-ca.pem
}
