# shellcheck shell=sh disable=SC2154 # snapshot-settings.sh has the variables.
# Keeps the file `report` in the working directory, which is for everyone to read.

noted() { sed -n "s/^$1 //p" "${2:-report}" 2>/dev/null || true; }

# note_down KEY [VALUE]: with no value, it takes the line out.
note_down() {
    { grep -v "^$1 " report 2>/dev/null; [ -z "${2:-}" ] || echo "$1 $2"; } >report.new || return
    chmod 644 report.new
    mv report.new report
}

note_failure() { note_down "${failure:-!failed}" "$1"; fail "$1"; }

# is_due KEY SECONDS: the timer's ticks are up to an hour apart.
is_due() {
    age=$(($(date +%s) - $(noted "$1" | grep . || echo 0)))
    [ "$age" -lt 0 ] || [ "$age" -ge $(($2 - ($2 < 3600 ? $2 : 3600))) ]
}

look_at_store() {
    ask_store look >looked || note_failure "the snapshots' store on $target can't be reached"
    note_down used "$(noted used looked)"
    note_down limit "$(noted limit looked)"
}
