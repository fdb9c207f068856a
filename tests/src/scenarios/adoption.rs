//! Taking over what others have set up.

use super::{HEAD, await_completion, start_job, start_waiting};
use crate::bed::{Gpu, Lab, Output, wait_until};

scenarios![
    Core a_handmade_slurm_keeps_its_key_and_queue,
    More cards_keep_their_types_and_sizes_are_told_apart,
];

fn a_handmade_slurm_keeps_its_key_and_queue(lab: &Lab) {
    let [head, node] = lab.bare_hosts(["head", "node"]);
    // As a blog post would have it.
    let conf = format!(
        "ClusterName=blog\nSlurmctldHost=head({0})\nSlurmUser=slurm\nProctrackType=proctrack/linuxproc\n\
         TaskPlugin=task/none\nSelectType=select/linear\nStateSaveLocation=/var/spool\n\
         SlurmdSpoolDir=/var/lib/slurm/slurmd\nSlurmctldPidFile=/run/slurmctld/pid\nMaxArraySize=77\nKillWait=30\n\
         NodeName=head NodeAddr={0}\nNodeName=node NodeAddr={1}\nPartitionName=debug Nodes=ALL Default=YES\n",
        head.address, node.address
    );
    let plugin = if lab.distro == crate::bed::Distro::Debian13 { "disabled" } else { "cgroup/v1" };
    for (host, daemons) in [(&head, "slurmctld slurmd"), (&node, "slurmd")] {
        host.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n");
        host.sh("chmod +x /usr/sbin/policy-rc.d");
        host.install("--no-install-recommends munge slurm-wlm");
        host.sh(
            "chown slurm /var/spool; mkdir -p /var/spool/cron; echo secret >/var/spool/cron/root",
        );
        host.write("/etc/slurm/slurm.conf", &conf);
        host.write("/etc/slurm/cgroup.conf", &format!("CgroupPlugin={plugin}\n"));
        host.write("/etc/munge/munge.key", &"their key ".repeat(10));
        host.write(
            "/etc/systemd/system/slurmctld.service.d/pid.conf",
            "[Service]\nPIDFile=\nRuntimeDirectory=slurmctld\n",
        );
        host.write(
            "/etc/hosts",
            &format!("127.0.0.1 localhost\n{} head\n{} node\n", head.address, node.address),
        );
        host.sh(&format!(
            "rm /usr/sbin/policy-rc.d; systemctl daemon-reload; systemctl restart munge {daemons}"
        ));
    }
    wait_until("both are idle", || head.run("sinfo -h -o '%D %T'").stdout == "2 idle");
    let running = start_job(&head, &node);
    let waiting = head.as_user("sbatch --parsable --hold -o /var/tmp/out --wrap 'echo kept'");

    lab.config(&[HEAD, "node"], "");
    lab.cluster("up").exited(2).has_errors(&["head existing-slurm", "node existing-slurm"]);
    let before = head.fingerprint();
    let plan =
        lab.cluster("plan --adopt").succeeded().says("MaxArraySize  ").says("partition debug");
    assert!(!plan.stderr.contains("KillWait"), "{plan}");
    lab.write("offered.yaml", plan.json()["config"].as_str().unwrap());
    let offered = lab.cluster("plan --adopt -c offered.yaml").succeeded();
    assert!(
        !offered.stderr.contains("MaxArraySize") && !offered.stderr.contains("debug"),
        "{offered}"
    );
    assert_eq!(head.fingerprint(), before);

    head.sh("systemctl stop slurmctld; mkdir -p /run/slurmctld; chown slurm /run/slurmctld; systemd-run -u by-hand slurmctld -D");
    wait_until("it answers", || head.test("scontrol ping"));
    lab.cluster("up --adopt --yes").exited(2).says("6817");
    head.sh(
        "grep -q blog /etc/slurm/slurm.conf; systemctl stop by-hand; systemctl start slurmctld",
    );
    wait_until("it answers", || head.test("scontrol ping"));

    // A run that fails on one host, long after the old daemons have stopped.
    lab.write("hook.sh", "[ $(hostname) = head ]");
    lab.config(&[HEAD, "node"], "hooks: { on_node_configured: hook.sh }");
    let adopting = start_waiting(lab, |it| lab.command(it), "up --adopt");
    node.sh("touch /var/tmp/finish");
    Output::finish(adopting).exited(1);
    assert!(lab.read("log").contains("the hand-made Slurm runs as before"), "{}", lab.read("log"));
    await_completion(&head, &running);
    assert_eq!(head.sh("cat /etc/slurm/slurm.conf"), conf.trim());
    assert_eq!(head.sh("squeue -h -o '%i %P'; sinfo -h -o %R"), format!("{waiting} debug\ndebug"));
    assert_eq!(head.as_user("srun -N2 hostname | sort"), "head\nnode");

    lab.config(&[HEAD, "node"], "");
    assert_eq!(lab.cluster("up --adopt").succeeded().rows("nodes", &["state"]), ["idle", "idle"]);
    head.sh(&format!("scontrol release {waiting}"));
    await_completion(&head, &waiting);
    for host in [&head, &node] {
        host.sh("grep -q 'their key' /etc/munge/munge.key");
        host.sh("grep -q MaxArraySize=77 /var/backups/cluster-adopted/*/etc/slurm/slurm.conf");
    }
    assert_eq!(head.sh("find /var/lib/slurm /var/backups -name cron"), "");
    assert_eq!(node.as_user("srun -N2 hostname | sort"), "head\nnode");
    lab.assert_settled();

    // A node whose controller is gone can begin a cluster of its own.
    head.cut_power();
    lab.config(&["node, roles: [controller, compute]"], "");
    lab.cluster("up --adopt").exited(2).has_errors(&["confirmation-needed"]);
    lab.cluster("up --adopt --yes").succeeded();
    assert_eq!(node.as_user("srun hostname"), "node");
}

fn cards_keep_their_types_and_sizes_are_told_apart(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    head.set_gpus(&[Gpu("V100-PCIE-16GB", 1), Gpu("V100-PCIE-32GB", 0)]);
    node.set_gpus(&[Gpu("A100-SXM4-40GB", 0), Gpu("A100-SXM4-80GB", 1)]);
    let conf = format!(
        "ClusterName=blog\nSlurmctldHost=head({0})\nSlurmUser=slurm\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
         SelectType=select/cons_tres\nStateSaveLocation=/var/lib/slurm/slurmctld\nSlurmdSpoolDir=/var/lib/slurm/slurmd\n\
         GresTypes=gpu\nNodeName=head NodeAddr={0} Gres=gpu:small:1,gpu:big32:1\nPartitionName=main Nodes=ALL Default=YES\n",
        head.address
    );
    head.write("/etc/slurm/slurm.conf", &conf);
    head.write(
        "/etc/slurm/gres.conf",
        "Name=gpu Type=small File=/dev/nvidia1\nName=gpu Type=big32 File=/dev/nvidia0\n",
    );
    head.write("/etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n");
    head.write("/etc/munge/munge.key", &"their key ".repeat(10));
    head.sh("chown munge: /etc/munge/munge.key; chmod 400 /etc/munge/munge.key; nvidia-smi -L; systemctl restart munge slurmctld slurmd");
    wait_until("it is idle", || head.run("sinfo -h -o %T").stdout == "idle");
    let job = head.as_user(
        "sbatch --parsable --hold --gres=gpu:big32:1 -o /var/tmp/out --wrap 'echo $SLURM_JOB_GPUS'",
    );
    let types = |name: &str| {
        head.sh(&format!("sed -n 's|^NodeName={name} .* Type=\\(.*\\) File=/dev/\\([^ ]*\\).*|\\2=\\1|p' /etc/slurm/gres.conf | sort | xargs"))
    };
    let renamed = format!("{HEAD}, gpus: {{ type: v100 }}");
    let stranded =
        "takes away the GPU type big32, without which 1 job in the queue can never start";

    lab.config(&[&renamed, "node"], "");
    lab.cluster("up --adopt").exited(2).says(stranded).says("gpu:big32:1,gpu:small:1");
    lab.config(&[HEAD, "node"], "");
    let offered = lab.cluster("plan --adopt").succeeded().json()["config"].take();
    assert!(offered.as_str().unwrap().contains("big32"), "{offered}");
    lab.cluster("up --adopt").succeeded();
    assert_eq!(types("head"), "nvidia0=big32 nvidia1=small");
    assert_eq!(types("node"), "nvidia0=a100_40gb nvidia1=a100_80gb");
    lab.assert_settled();
    lab.config(&[&renamed, "node"], "");
    lab.cluster("up").exited(2).says(stranded);
    head.sh(&format!("scontrol release {job}"));
    await_completion(&head, &job);

    lab.config(&[HEAD, "node, gpus: { type: { 1: huge, 7: none } }"], "");
    lab.up().says("`gpus.type` lists 7");
    assert_eq!(node.as_user("srun --gres=gpu:huge:1 hostname"), "node");
    lab.config(&[HEAD, "node"], "");
    lab.up();
    assert_eq!(types("node"), "nvidia0=a100_40gb nvidia1=a100_80gb");
}
