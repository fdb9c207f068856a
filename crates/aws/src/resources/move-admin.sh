#!/bin/sh
# move-admin NAME ID: before cloud-init makes accounts, gives the group NAME and any account NAME this
# id. Files come first, so that the next boot finishes a run that was cut short.
set -eu
name=$1 id=$2
gid=$(getent -s files group "$name" | cut -d: -f3)
uid=$(getent -s files passwd "$name" | cut -d: -f3)
if [ -z "$gid" ]; then
    groupadd --gid "$id" "$name"
elif [ "$gid" != "$id" ]; then
    find / -xdev -ignore_readdir_race -gid "$gid" -exec chgrp -h "$id" {} + || true
    groupmod --gid "$id" "$name"
fi
if [ -n "$uid" ] && [ "$uid" != "$id" ]; then
    find / -xdev -ignore_readdir_race -uid "$uid" -exec chown -h "$id" {} + || true
    usermod --uid "$id" --gid "$id" "$name"
fi
