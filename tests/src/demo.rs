//! `cargo xtask demo`: the real `cluster up` on three throwaway hosts.

use std::{io::IsTerminal, process::ExitCode};

use crate::bed::{Distro, Gpu, Lab};

const CONFIG: &str = "\
name: demo
ssh:
  hosts:
    - host: head
      roles: [controller, compute]
    - host: gpu[1-2]
slurm:
  isolation: none   # containers can't confine jobs; real machines need no such line
";

pub(crate) fn run(distro: Distro) -> ExitCode {
    println!("Booting three containers with sshd, systemd and apt, and no Slurm.");
    let lab = Lab::new(distro);
    let [_head, gpu1, gpu2] = lab.bare_hosts(["head", "gpu1", "gpu2"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    gpu2.set_gpus(&[Gpu("RTX 3060", 0)]);
    println!(
        "Their GPUs are stand-ins: device files and a script for nvidia-smi. All else is real."
    );
    lab.write("cluster.yaml", CONFIG);

    let in_terminal = |script: &str| {
        let mut command = lab.command(script);
        command.envs(std::env::var_os("TERM").map(|kind| ("TERM", kind)));
        command.status().unwrap().success()
    };
    for step in [
        "cat cluster.yaml",
        "cluster up --backend ssh",
        "cluster ssh -- srun -N3 hostname",
        "cluster ssh -- srun --gres=gpu:rtx3080:2 sh -c 'echo $(hostname) gave stand-in GPUs $CUDA_VISIBLE_DEVICES'",
    ] {
        println!("\n$ {step}");
        if !in_terminal(step) {
            return ExitCode::FAILURE;
        }
    }
    if std::io::stdin().is_terminal() {
        println!(
            "\nThis shell is the operator's. Try `cluster status`, `cluster ssh`, or edit cluster.yaml"
        );
        println!("and run `cluster plan`. When you `exit`, the hosts are thrown away.");
        in_terminal("PS1='demo$ ' exec bash --norc");
    }
    ExitCode::SUCCESS
}
