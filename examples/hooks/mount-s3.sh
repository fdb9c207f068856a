#!/bin/sh
# mount-s3.sh BUCKET DIRECTORY [OPTION...]: mounts a bucket with Mountpoint for Amazon S3.
set -eu
bucket=$1 directory=$2
shift 2

if ! command -v mount-s3 >/dev/null; then
    case $(uname -m) in aarch64) machine=arm64 ;; *) machine=x86_64 ;; esac
    download=$(mktemp -d)
    trap 'rm -r "$download"' EXIT
    curl --fail --silent --show-error --output "$download/mount-s3.deb" \
        "https://s3.amazonaws.com/mountpoint-s3-release/latest/$machine/mount-s3.deb"
    apt-get update
    apt-get install -y -o DPkg::Lock::Timeout=300 "$download/mount-s3.deb"
fi

# It runs again when its arguments change, and the old mount is still there then.
! grep -qF " $directory fuse" /proc/self/mounts || umount "$directory"
mkdir -p "$directory"
mount-s3 "$bucket" "$directory" "$@"
