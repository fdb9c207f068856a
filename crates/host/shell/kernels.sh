# shellcheck shell=sh
# The installed kernels, and which of them have NVIDIA's module. Changes nothing.

installed_kernels() { find /boot -maxdepth 1 -name 'vmlinuz-*' -printf '%f\n' 2>/dev/null | sed 's/^vmlinuz-//' | sort -V; }

kernels_with_module() {
    find /lib/modules/ \( -name 'nvidia.ko*' -o -name 'nvidia-current.ko*' -o -name 'nvidia-current-open.ko*' \) \
        -printf '%P\n' 2>/dev/null | cut -d/ -f1 | sort -uV
}

show_kernels() {
    section running-kernel; uname -r
    section kernels; installed_kernels
    section kernels-with-module; kernels_with_module
    section kernel-packages
    dpkg-query -W -f '${db:Status-Status} ${db:Status-Want} ${Package}\n' 'linux-*' '*nvidia*' 2>/dev/null |
        sed -n '/^not-installed\|^config-files/!s/^[^ ]* //p'
    [ -z "$(find /var/lib/dkms -maxdepth 1 -name 'nvidia*' 2>/dev/null)" ] || section driver-in-dkms
}
