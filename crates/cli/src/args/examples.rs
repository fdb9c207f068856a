//! The examples at the end of `--help`.

pub(super) const INIT: &str = "\
Examples:
  cluster init --hosts head,gpu1,gpu2  # your own machines; head is the controller
  cluster init --backend aws           # machines on EC2";

pub(super) const PLAN: &str = "\
Examples:
  cluster plan     # what would `up` change?
  cluster plan -v  # also show the lines of each new file";

pub(super) const UP: &str = "\
Examples:
  cluster up                         # apply ./cluster.yaml
  cluster up --hosts head,gpu1,gpu2  # with no config; head is the controller
  cluster up --limit gpu1            # change only gpu1 and the controller";

pub(super) const STATUS: &str = "\
Examples:
  cluster status                   # with a config, or on a login node
  cluster status --hosts ada@head  # from your own machine, with no config";

pub(super) const SHELL: &str = "\
Examples:
  cluster shell                             # a shell with one GPU, for four hours
  cluster shell --gpus 2 -t 8h              # two GPUs, for eight hours
  cluster shell -- python train.py          # run one command
  cluster shell --hosts ada@head --jupyter  # Jupyter, from your own machine";

pub(super) const USAGE: &str = "\
Examples:
  cluster usage                           # each person's hours in the last 30 days
  cluster usage --since 2026-09 --by gpu  # each GPU type's hours since 1 September 2026
  cluster usage --disk                    # each person's files in the homes and the shares";

pub(super) const EXEC: &str = "\
Examples:
  cluster exec -- nvidia-smi -L                     # on all nodes that are on
  cluster exec 'gpu[1-4]' --sudo -- 'dmesg | tail'  # on four nodes, as root";

pub(super) const LOGS: &str = "\
Examples:
  cluster logs gpu1 -n 100           # the last 100 lines of each log of gpu1
  cluster logs --bundle logs.tar.gz  # save the logs of all nodes in one file";

pub(super) const NODE: &str = "\
Examples:
  cluster node drain gpu1 --reason 'bad fan'  # start no new jobs on gpu1
  cluster node resume gpu1                    # let jobs start on gpu1 again
  cluster node reboot 'gpu[1-4]'              # reboot each node when its jobs have ended";

pub(super) const SSH: &str = "\
Examples:
  cluster ssh                     # a shell on the controller
  cluster ssh gpu1 -- nvidia-smi  # run one command on gpu1
  cluster ssh gpu1 -N -L 6006     # forward port 6006 of this machine to gpu1";

pub(super) const SNAPSHOTS: &str = "\
Examples:
  cluster snapshots list thesis.tex                # the versions of a file
  cluster snapshots get thesis.tex --at yesterday  # get one back; no file is overwritten
  cluster snapshots list --left-out                # which of your files are in no snapshot";
