# shellcheck shell=sh
# Passes on AWS's notice, which comes two minutes before it takes a spot instance back.

NOTICE=/run/cluster-spot-notice

# Prints the notice once there is one. Every instance has Python for cloud-init, and not every one has curl.
await_notice() {
    python3 -I - "${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}" <<'END'
import sys, time, urllib.request as web
def ask(method, path, headers):
    request = web.Request(sys.argv[1].rstrip("/") + "/latest/" + path, headers=headers, method=method)
    return web.build_opener(web.ProxyHandler({})).open(request, timeout=5).read().decode()
while True:
    try:
        token = ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        print(ask("GET", "meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token}))
        break
    except OSError:
        time.sleep(5)
END
}

# warn_jobs NODE REASON: a program that does not ask for SIGURG ignores it, so no job ends early.
warn_jobs() {
    [ "${AWS_EC2_METADATA_DISABLED:-}" != true ] || return 0
    notice=$(await_notice) || exit 1
    echo "$notice" >"$NOTICE"
    # An admin's drain keeps its reason.
    [ -n "$(timeout 10 sinfo --all --Node --noheader --nodes "$1" --states drain)" ] ||
        timeout 10 scontrol update "NodeName=$1" State=DRAIN "Reason=$2"
    # The id of an array's last task also means all of them.
    for job in $(timeout 10 squeue --all --noheader --states running --nodelist "$1" --format %i); do
        timeout 10 scancel --full --signal URG "$job" &
    done
    for job in $(timeout 10 squeue --all --noheader --states running --nodelist "$1" --format %A); do
        timeout 10 scontrol notify "$job" "AWS takes the spot instance $1 back within two minutes" &
    done
    wait
}
