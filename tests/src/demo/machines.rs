//! The demo of a lab's own machines.

use std::{path::Path, process::ExitCode};

use super::{Demo, Operator};
use crate::bed::{Browser, Distro, Gpu, Host, Lab, WebServer, quote, wait_until};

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
const PEOPLE: &str = "users:\n  accounts: { ada: {}, ben: {}, cleo: {} }\naccounting: {}\n";
const TRAINING: &str = "step=0; while step=$((step + 1)); do echo \"step $step, loss 0.$((900000 / (step + 9)))\"; sleep 2; done";
/// Each job's owner, options and script.
const JOBS: [(&str, &str, &str); 8] = [
    ("cleo", "-J prepare-data -w head --wait", "echo 'no such file: train.csv'; exit 1"),
    ("ada", "-J train-segmenter -w head -G 2 -t 2-0", TRAINING),
    ("ben", "-J finetune -w gpu1 -G 2 -t 8:00:00", TRAINING),
    ("cleo", "-J notebook -w gpu1 -G 1 -t 45", TRAINING),
    ("ada", "-J evaluate -w gpu2 -G 1 -t 3:00:00", TRAINING),
    ("ben", "-J ablation --gres gpu:rtx4090:2 -t 4:00:00", TRAINING),
    ("cleo", "-J large-batch --gres gpu:rtx3080:4 -t 12:00:00", TRAINING),
    ("ada", "-J sweep --hold --array 1-20 -G 1 -t 30", TRAINING),
];

pub(super) fn run(demo: &Demo, lab: &Lab) -> ExitCode {
    eprintln!("Booting three containers with sshd, systemd and apt, and no Slurm.");
    let hosts = boot(lab);
    eprintln!(
        "Their GPUs are stand-ins: device files and a script for nvidia-smi. All else is real."
    );
    let operator = Operator { lab, command: &|script| lab.command(script) };
    let tour = || {
        let is_shown = operator.show(&[
            "cluster ssh -- srun -N3 hostname",
            "cluster ssh -- srun --gres=gpu:rtx3080:2 sh -c 'echo $(hostname) gave stand-in GPUs $CUDA_VISIBLE_DEVICES'",
        ]);
        if is_shown {
            eprintln!(
                "\nAdding more cards, three people, a history of jobs, and some jobs to look at."
            );
            start_work(lab, &hosts);
        }
        is_shown
    };
    demo.lead(&operator, "cluster up --backend ssh", tour)
}

/// Draws the page's first screen for the README.
pub(crate) fn screenshot(file: &Path) -> ExitCode {
    let lab = Lab::new(Distro::Debian13);
    let hosts = boot(&lab);
    start_work(&lab, &hosts);
    let server = WebServer::start(&lab, lab.command("exec cluster web --no-open"));
    let browser = Browser::start(&lab);
    browser.resize(1360, 640);
    browser.open(&server.url);
    browser.wait_for(&["4 jobs running", "Live"]);
    browser.save_screenshot(file);
    ExitCode::SUCCESS
}

fn boot(lab: &Lab) -> [Host<'_>; 3] {
    let hosts = lab.bare_hosts(["head", "gpu1", "gpu2"]);
    hosts[1].set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    hosts[2].set_gpus(&[Gpu("RTX 3060", 0)]);
    lab.write("cluster.yaml", CONFIG);
    hosts
}

fn start_work(lab: &Lab, [head, gpu1, gpu2]: &[Host; 3]) {
    head.set_gpus(&[0, 1].map(|minor| Gpu("RTX 4090", minor)));
    gpu1.set_gpus(&[0, 1, 2, 3].map(|minor| Gpu("RTX 3080", minor)));
    gpu2.set_gpus(&[0, 1].map(|minor| Gpu("RTX 3060", minor)));
    lab.append("cluster.yaml", PEOPLE);
    lab.up();
    for (user, options, script) in JOBS {
        head.run(&format!(
            "cd /var/tmp; runuser -u {user} -- sbatch -c 1 --mem 100M {options} --wrap {}",
            quote(script)
        ));
    }
    wait_until("four jobs run", || head.sh("squeue -h -t running").lines().count() == 4);
    for (host, use_of_cards) in [
        (head, "01 98 9620\n02 96 9410\n"),
        (gpu1, "01 81 7300\n02 77 7150\n03 9 2200\n"),
        (gpu2, "01 54 4100\n"),
    ] {
        host.write("/etc/stand-in-use", use_of_cards);
        host.sh("systemctl start cluster-health; systemctl start cluster-health");
    }
    head.sh("systemctl start cluster-gpu-history");
}
