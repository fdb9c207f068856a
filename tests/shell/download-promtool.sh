#!/bin/sh
# download-promtool.sh DIRECTORY: unpacks the package, since installing it would start a server.
cd "$1" || exit 1
# Newer systems have a package for it alone.
apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus
dpkg-deb --fsys-tarfile ./*.deb | tar -x --strip-components 3 ./usr/bin/promtool
rm ./*.deb
