# shellcheck shell=sh

# create_database DIRECTORY: only root and slurm get in, each by their uid.
create_database() {
    [ ! -d "$1" ] || return 0
    rm -rf --one-file-system "$1.part"
    install -d -m 700 -o slurm -g slurm "$1.part"
    setpriv --reuid slurm --regid slurm --clear-groups mariadb-install-db --no-defaults \
        --datadir="$1.part" --auth-root-socket-user=slurm --skip-test-db --force
    sync -f "$1.part"
    mv -T "$1.part" "$1"
}
