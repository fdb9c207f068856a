# shellcheck shell=sh
# Calls the chat's URL and the heartbeat's. Each is a secret, which curl reads from a file of its own.

WEBHOOK=/etc/slurm/cluster-alerts-webhook
HEARTBEAT=/etc/slurm/cluster-alerts-heartbeat

# call_url FILE CURL_OPTION...: the body of the answer is not shown, since it may repeat the URL.
call_url() {
    code=$(curl --disable --silent --show-error --globoff --proto '=http,https' --max-time 20 \
        --output /dev/null --write-out '%{http_code}' --config "$@") || return 1
    case $code in 2??) ;; *) echo "the server answers with HTTP status $code" >&2 && return 1 ;; esac
}

# Standard input as a JSON string, short enough for Discord. A space keeps `@all` or `<!channel>` from calling anyone.
chat_text() {
    printf '"%s"' "$(head -c 1800 | iconv -c -f UTF-8 -t UTF-8 2>/dev/null | tr '\000-\011\013-\037' ' ' |
        sed -Ez 's/[\\"]/\\&/g; s/</< /g; s/(^|[^[:alnum:]])@/\1@ /g; s/\n$//; s/\n/\\n/g')"
}

# chat_json TEXT: Slack, Mattermost and Google Chat take the last form.
chat_json() {
    read -r url <"$WEBHOOK"
    case ${url%%\?*} in
    */slack) printf '{"text":%s}' "$1" ;;
    */api/webhooks/* | */api/v*/webhooks/*) printf '{"content":%s}' "$1" ;;
    */triggers/manual/* | */webhookb2/*)
        printf '{"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive","content":'
        printf '{"type":"AdaptiveCard","version":"1.2","body":[{"type":"TextBlock","wrap":true,"text":%s}]}}]}' "$1"
        ;;
    *) printf '{"text":%s}' "$1" ;;
    esac
}

# send_to_chat MESSAGE: one that is refused is kept too, since a new URL can mend that.
send_to_chat() {
    chat_json "$(chat_text <"$1")" | call_url "$WEBHOOK" --header 'Content-Type: application/json; charset=UTF-8' --data-binary @-
}

# Unlike `scontrol ping`, sinfo gets no answer from a slurmctld that hangs.
send_heartbeat() {
    if ! timeout 20 sinfo --summarize >/dev/null 2>&1; then
        echo 'slurmctld does not answer, so the URL is not called' >heartbeat.error
    elif call_url "$HEARTBEAT" --location 2>heartbeat.answer; then
        rm -f heartbeat.error
    else
        mv heartbeat.answer heartbeat.error
    fi
}
