# shellcheck shell=sh
# The controller's ledger, as admins' commands use it. Only the steward counts in it.

SPENDING=$STATE/spending

show_spending() {
    section now; date +%s
    show_state spending/tariff
    show_state spending/ledger
    [ ! -e "$SPENDING/restored" ] || section restored
}

# show_month YYYY-MM: after show_spending, so that it has all that the ledger counts.
show_month() { [ ! -e "$SPENDING/$1.jsonl" ] || { section month && gzip -1 <"$SPENDING/$1.jsonl" | base64 -w0; }; }

make_spending_directory() {
    mkdir -p "$SPENDING"
    chmod 700 "$SPENDING"
}

# save_spending tariff.json|ledger.json|assumed
save_spending() {
    make_spending_directory
    write_file "$SPENDING/$1" root 600
}

# note_switching_off stop|down: so that the time until the next start is not counted as running.
note_switching_off() { [ ! -d "$SPENDING" ] || { echo "$(date +%s) $1" >"$SPENDING/switched-off" && sync "$SPENDING/switched-off"; }; }

# A backup lacks what has been spent since it was made.
mark_spending_restored() { [ ! -d "$SPENDING.part" ] || : >"$SPENDING.part/restored"; }

run_meter() { systemctl start cluster-tend || true; }
