# `cluster plan` shows what would change on the hosts, and `cluster up` does it.
name: lab

ssh:
  # What is not set here comes from ~/.ssh/config and your SSH agent.
  # user: ubuntu                      # root, or someone who may use sudo
  # identity_file: ~/.ssh/id_ed25519
  # jump: bastion.example.org
  # Automatic updates of the NVIDIA driver break running nodes, so `hold` keeps them off. With Ubuntu's
  # prebuilt modules it holds the kernel too: run `cluster node upgrade --all` for its security updates.
  gpu_driver: hold                    # or `install`, for a machine that has no driver yet
  hosts:                              # CPUs, memory and GPUs are detected
@HOSTS@
      # reserved_memory: 8GiB         # keep some for whoever sits at this machine
      # gpus: { exclude: [0] }        # and its display card

# partitions:
#   main: { default: true, max_time: 2d }
#   debug: { max_time: 30m }

# slurm:
#   settings:                         # further slurm.conf keys
#     MaxArraySize: 10000

# storage:
#   /shared: {}                       # a directory that the controller exports over NFS

# packages: [make, python3-venv]      # installed with apt on every host
