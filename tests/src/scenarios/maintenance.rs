//! `cluster node`.

use super::{HEAD, await_completion, start_job, start_waiting};
use crate::bed::{Gpu, Lab, Output, wait_until};

scenarios![
    More nodes_are_drained_rebooted_and_forgotten,
];

fn nodes_are_drained_rebooted_and_forgotten(lab: &Lab) {
    let [head, gpu1, gpu2] = lab.hosts(["head", "gpu1", "gpu2"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.config(&[HEAD, "gpu1", "gpu2"], "backups: { to: gpu1 }");
    lab.up();
    let states = |output: Output| output.succeeded().rows("nodes", &["name", "state"]);

    let drain = lab.cluster("node drain 'gpu[1-2]' --reason 'Not responding $(id) fan'");
    assert_eq!(
        states(drain.says(": Not responding $(id) fan")),
        ["gpu1 idle+drain", "gpu2 idle+drain"]
    );
    assert_eq!(lab.up().changes(), [""; 0]);
    lab.cluster("node resume gpu7").exited(2).says("did you mean");
    assert_eq!(lab.cluster("node resume gpu1 head").succeeded().changes(), ["gpu1 resume node"]);

    let job = start_job(&head, &gpu1);
    let rebooting = start_waiting(lab, |it| lab.command(it), "node reboot gpu1,gpu2");
    // It has no job, so it does not wait for the other's.
    gpu2.see_through_reboot();
    wait_until("it is done with that one", || lab.read("log").contains("gpu2: done"));
    // Nor is a controller that is away taken for an empty queue.
    head.sh("systemctl stop slurmctld");
    wait_until("it notices", || lab.read("log").contains("gpu1: waiting for slurmctld"));
    head.sh("systemctl start slurmctld");
    gpu1.sh("touch /var/tmp/finish");
    gpu1.see_through_reboot();
    assert_eq!(states(Output::finish(rebooting)), ["gpu1 idle", "gpu2 idle+drain"]);
    await_completion(&head, &job);

    gpu1.write("/etc/stand-in-driver-error", "NVIDIA-SMI has failed\n");
    let rebooting = Output::start(&mut lab.command("cluster --json node reboot gpu1"), "");
    gpu1.see_through_reboot();
    Output::finish(rebooting).exited(1).has_errors(&["gpu1 gpu-driver"]);
    assert!(head.sh("sinfo -h -n gpu1 -o %T").starts_with("drain"));

    gpu1.cut_power();
    lab.cluster("node forget head").exited(2).has_errors(&["refused-change"]);
    lab.cluster("node forget gpu1")
        .succeeded()
        .says("its munge key no longer works")
        .says("`gpu1` has the copies of the backups");
    lab.cluster("status").succeeded();
    assert_eq!(head.sh("sinfo -h -N -o %N | sort | xargs"), "gpu2 head");
    assert_eq!(head.as_user("srun hostname"), "head");
    lab.config(&[HEAD, "gpu1", "gpu2"], "");
    assert_eq!(
        lab.cluster("up --hosts head").succeeded().rows("nodes", &["name"]),
        ["head", "gpu2"]
    );
}
