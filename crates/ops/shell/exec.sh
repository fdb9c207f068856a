# shellcheck shell=sh
# What `cluster exec` runs.

# run_command WORD...: one word is a line for the shell. No built-in stands in for a program, since
# dash's `echo` would change its arguments.
run_command() {
    [ $# != 1 ] || exec sh -c "$1"
    case $1 in cd | command | exit | type | ulimit | umask) "$@"; exit ;; esac
    exec "$@"
} 3<&-
