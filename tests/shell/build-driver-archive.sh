#!/bin/sh
# build-driver-archive.sh DIRECTORY IMAGE SUITE: Debian's NVIDIA driver with all that it needs, each package in
# the component that Debian has it in.
archive=$1 image=$2 suite=$3
root=$archive/root
cp -a "$image/root" "$root"
sed 's/ main$/ main contrib non-free non-free-firmware/' "$image/sources.list" >"$archive/sources.list"
install_into "$root" "$archive/sources.list" --download-only \
    nvidia-kernel-dkms nvidia-smi libcuda1 nvidia-persistenced gcc linux-headers-amd64

cd "$archive" || exit 1
for package in "$root"/var/cache/apt/archives/*.deb; do
    case $(dpkg-deb -f "$package" Section) in */*) component=$(dpkg-deb -f "$package" Section | cut -d/ -f1) ;; *) component=main ;; esac
    mkdir -p "pool/$component"
    mv "$package" "pool/$component/$(basename "$package" | tr % _)"
done
rm -rf --one-file-system "$root"
for component in main contrib non-free non-free-firmware; do
    mkdir -p "pool/$component" "dists/$suite/$component/binary-amd64"
    apt-ftparchive packages "pool/$component" >"dists/$suite/$component/binary-amd64/Packages"
done
apt-ftparchive release "dists/$suite" >Release
mv Release "dists/$suite"
