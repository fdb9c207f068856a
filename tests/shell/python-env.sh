#!/bin/sh
# python-env.sh [cloud|bench]: prints the directory of that Python environment, built if need be.
set -eu
requirements=$(dirname "$0")/../${1:-cloud}/requirements.txt
cache=${CLUSTER_TESTBED_CACHE:-/var/cache/cluster-testbed}
venv=$cache/python-$({ /usr/bin/python3 -V; cat "$requirements"; } | sha256sum | cut -c1-16)
if [ ! -e "$venv/complete" ]; then
    echo "Building $venv; this is done once." >&2
    /usr/bin/python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$requirements" >&2
    touch "$venv/complete"
fi
echo "$venv"
