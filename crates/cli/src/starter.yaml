# `cluster plan` shows what would change on the hosts, and `cluster up` does it.
name: lab

ssh:
  # What is not set here comes from ~/.ssh/config and your SSH agent.
  # user: ubuntu                      # root, or someone who may use sudo
  # identity_file: ~/.ssh/id_ed25519
  # jump: bastion.example.org
  # Automatic updates of the NVIDIA driver break running nodes, so `hold` turns them off. With Ubuntu's
  # prebuilt modules, the kernel is held too: run `cluster node upgrade --all` for kernel security updates.
  gpu_driver: hold                    # or `install`, for a machine that has no driver yet
  hosts:                              # CPUs, memory and GPUs are detected
@HOSTS@
      # reserved_memory: 8GiB         # memory that jobs can't use, for the person at this machine
      # gpus: { exclude: [0] }        # GPUs that jobs can't use, such as the display card

storage:
  /shared: {}                         # a directory that all nodes share; new people's homes are made in it

users:
  accounts:                           # one line for each person; removing the line locks that person's account
    # ada: { ssh_keys: [https://github.com/ADAS_LOGIN.keys], email: ada@example.org }
    # sam: { ssh_keys: [keys/sam.pub], sudo: true, max_gpus: 8 }

accounting: {}                        # keeps the history of jobs, for `cluster usage` and for limits

limits:
  fairshare: true                     # people with less recent usage get priority
  # gpus_per_user: 2                  # the most GPUs that one person's jobs hold at once

# partitions:
#   main: { default: true, max_time: 2d }     # with a time limit, Slurm can tell when a job will start
#   debug: { max_time: 30m, gpus_per_user: 1 }

# snapshots: { paths: [/shared] }     # the homes get a daily snapshot in any case; this adds the rest of /shared

# mail: { relay: smtp.example.org, from: cluster@example.org }   # mail about jobs and faults
# alerts: { webhook: { env: CHAT_URL } }                        # faults in a chat

# slurm:
#   settings:                         # more options for slurm.conf
#     OverTimeLimit: 10

# packages: [make, python3-venv]      # installed with apt on every host
