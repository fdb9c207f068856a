# shellcheck shell=sh
# What is needed to hold or to choose an NVIDIA driver. Changes nothing. `probe` has set $cards.

probe_driver() {
    [ -n "${cards:-}" ] || return 0
    section driver-installed
    dpkg-query -W -f '${db:Status-Status} ${Package}\n' '*nvidia*' 'linux-image-*' | sed -n 's/^installed //p'
}

probe_driver_choices() {
    [ -n "${cards:-}" ] || return 0
    section card-ids
    for card in $cards; do read -r id <"/sys/bus/pci/devices/$card/device" && echo "$card $id"; done
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/debian*.list /etc/apt/sources.list.d/debian*.sources; do
        [ ! -e "$file" ] || { section apt-source && show "$file"; }
    done
    section driver-traits
    [ -e /etc/apt/sources.list.d/cluster-nvidia.sources ] && echo our-sources
    [ -e /usr/bin/nvidia-uninstall ] && echo run-file
    if [ -e "$STATE/driver-unfinished" ]; then echo unfinished; elif has nvidia-smi; then return 0; fi
    [ -e /etc/systemd/system/display-manager.service ] && echo desktop
    grep -rqs '^[^#]*developer\.download\.nvidia\.c[a-z]*/compute/cuda' /etc/apt/sources.list /etc/apt/sources.list.d && echo nvidia-repository
    refuses_own_modules && echo secure-boot
    section kernel; uname -r
    section architecture; dpkg --print-architecture
    section driver-offered
    apt-cache -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= search --names-only \
        "^(nvidia-|linux-modules-nvidia-|linux-image-[a-z][^0-9]*\$|linux-headers-$(uname -r | tr + .)\$)" |
        grep -vi 'transitional\|^linux-modules[^ ]*-[0-9]*\.[0-9]*\.[0-9]*-' | cut -d' ' -f1
}

# Once a hand-made Slurm is taken over, its files are only in the newest copy.
probe_handmade_gpus() {
    root=
    if [ ! -e /etc/slurm/slurm.conf ] || [ -e "$STATE/manifest.json" ]; then
        for copy in /var/backups/cluster-adopted/[0-9]*; do root=$copy; done
    fi
    section handmade-gres; show "$root/etc/slurm/gres.conf"
    section handmade-nodes; show "$root/etc/slurm/slurm.conf"
    show "$root/etc/slurm/slurm.conf" | sed -n 's/^[[:space:]]*include[[:space:]]\+//Ip' | while read -r file; do
        case $file in /etc/slurm/*) show "$root$file" ;; /*) show "$file" ;; *) show "$root/etc/slurm/$file" ;; esac
    done
}

# Under Secure Boot, the kernel loads a module that DKMS has built only if someone has enrolled DKMS's key.
refuses_own_modules() {
    mokutil --sb-state 2>/dev/null | grep -q 'SecureBoot enabled' ||
        od -An -j4 -N1 -tu1 /sys/firmware/efi/efivars/SecureBoot-* 2>/dev/null | grep -q 1 || return 1
    ! mokutil --sb-state 2>/dev/null | grep -q 'validation is disabled' || return 1
    for key in /var/lib/dkms/mok.pub /var/lib/shim-signed/mok/MOK.der; do
        ! mokutil --test-key "$key" 2>/dev/null | grep -q 'is already enrolled' || return 1
    done
}
