#!/bin/sh
# Written by `cluster up`. Slurm runs it as the user before each task, and sets what it prints.

cuda_indexes=@CUDA_INDEXES@
bridges=@BRIDGES@
site_prolog=@SITE_PROLOG@

# Slurm numbers only the cards that it was given, type by type. CUDA numbers every card, by default
# the fastest first. With no cgroup to hide the other cards, this turns Slurm's numbers into
# nvidia-smi's, and has CUDA use those.
renumber_cards() {
    case ${CUDA_VISIBLE_DEVICES:-} in '' | *[!0-9,]*) return ;; esac
    devices=
    for index in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do
        devices=$devices,$(echo "$cuda_indexes," | cut -d, -f$((index + 1)))
    done
    echo "export CUDA_DEVICE_ORDER=PCI_BUS_ID"
    echo "export CUDA_VISIBLE_DEVICES=${devices#,}"
}

# A bridge such as docker0 has the same address on every node, so a rank that offers it to its
# peers sends them to themselves.
has_bridge() (
    IFS=,
    for prefix in $bridges; do
        for bridge in /sys/class/net/"$prefix"*; do [ ! -e "$bridge" ] || return 0; done
    done
    return 1
)

keep_nccl_off_bridges() {
    [ -n "${NCCL_SOCKET_IFNAME:-}" ] ||
        grep -qs '^NCCL_SOCKET_IFNAME' /etc/nccl.conf "${NCCL_CONF_FILE:-${HOME:-}/.nccl.conf}" ||
        echo "export NCCL_SOCKET_IFNAME=^lo,veth,$bridges"
}

# Open MPI refuses a list to include beside one to exclude, so ours must give way to the user's.
keep_open_mpi_off_bridges() {
    ours=127.0.0.1/8,sppp,$bridges
    [ "${OMPI_MCA_btl_tcp_if_exclude:-$ours}" = "$ours" ] || return
    if [ -n "${OMPI_MCA_btl_tcp_if_include:-}" ] || grep -qs '^[[:space:]]*btl_tcp_if_[ie]' \
        "${HOME:-}/.openmpi/mca-params.conf" /etc/openmpi/openmpi-mca-params.conf; then
        echo "unset OMPI_MCA_btl_tcp_if_exclude"
        return
    fi
    echo "export OMPI_MCA_btl_tcp_if_exclude=$ours"
    # The user may yet give `mpirun --mca btl_tcp_if_include`, and its ranks get no prolog. So it
    # starts each through this. It splits the command at spaces, hence $IFS.
    # shellcheck disable=SC2016
    starter='/bin/sh -c ${OMPI_MCA_btl_tcp_if_include:+unset${IFS}OMPI_MCA_btl_tcp_if_exclude};exec${IFS}"$@" sh'
    [ -n "${OMPI_MCA_orte_fork_agent:-}" ] || echo "export OMPI_MCA_orte_fork_agent=$starter"
    [ -n "${PRTE_MCA_odls_base_exec_agent:-}" ] || echo "export PRTE_MCA_odls_base_exec_agent=$starter"
}

[ -z "$cuda_indexes" ] || renumber_cards
if has_bridge; then
    keep_nccl_off_bridges
    [ "${SLURM_JOB_NUM_NODES:-1}" = 1 ] || keep_open_mpi_off_bridges
fi
# It is that of the login that submitted the job. Jupyter, for one, fails if it can't make it.
[ -d "${XDG_RUNTIME_DIR:-/}" ] || echo "unset XDG_RUNTIME_DIR"

[ -z "$site_prolog" ] || exec "$site_prolog"
