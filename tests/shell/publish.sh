# shellcheck shell=sh
# Functions that put packages into an archive on a test host, which apt takes for the system's security updates.

archive=/srv/updates

# publish NAME VERSION POSTINST [FILE...]: the files are this host's, and leave it until the package is installed.
publish() {
    tree=$(mktemp -d)
    mkdir "$tree/DEBIAN"
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: a stand-in\n' "$1" "$2" >"$tree/DEBIAN/control"
    printf '#!/bin/sh\n%s\n' "$3" >"$tree/DEBIAN/postinst"
    shift 3
    for file in "$@"; do cp --parents "$file" "$tree" && rm "$file"; done
    chmod -R 755 "$tree"
    add_to_archive "$tree"
}

# Every package of Slurm's that is installed, with a higher version.
publish_newer_slurm() {
    version=$(dpkg-query -W -f '${Version}' slurmd)
    for name in $(dpkg-query -W -f '${db:Status-Status} ${source:Package} ${Package}\n' | sed -n 's/^installed slurm-wlm //p'); do
        tree=$(mktemp -d)
        dpkg-deb -R /srv/mirror/"$name"_*.deb "$tree"
        sed -i "s/$version/$version.1/g" "$tree/DEBIAN/control"
        chmod 755 "$tree"
        add_to_archive "$tree"
    done
}

add_to_archive() {
    mkdir -p "$archive"
    file=$(sed -n 's/^\(Package\|Version\): //p' "$1/DEBIAN/control" | paste -sd_).deb
    dpkg-deb -Znone -b "$1" "$archive/$file" >/dev/null
    {
        cat "$1/DEBIAN/control"
        printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$file" "$(stat -c %s "$archive/$file")" "$(sha256sum <"$archive/$file" | cut -c1-64)"
    } >>"$archive/Packages"
    rm -r "$1"
    # shellcheck source=/dev/null
    (. /etc/os-release && case $ID in
        ubuntu) printf 'Origin: Ubuntu\nSuite: %s-security\n' "$VERSION_CODENAME" ;;
        *) printf 'Origin: Debian\nLabel: Debian-Security\nCodename: %s-security\n' "$VERSION_CODENAME" ;;
        esac) >"$archive/Release"
    printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" "$(sha256sum <"$archive/Packages" | cut -c1-64)" \
        "$(stat -c %s "$archive/Packages")" >>"$archive/Release"
    echo "deb [trusted=yes] copy:$archive ./" >/etc/apt/sources.list.d/updates.list
}
