//! A cluster with no tuning runs the GPU and MPI jobs that people have.

use serde_json::json;

use super::{HEAD, await_completion, end_job, start_job, start_waiting};
use crate::bed::{Gpu, Host, Lab, Output, quote, wait_until};

scenarios![
    Core gpu_and_mpi_jobs_run,
    Core new_defaults_spare_every_job,
    Core a_jobs_text_deceives_nobody,
    More efficiency_cores_are_used,
    SlowVm gpu_and_mpi_jobs_run_confined,
];

/// The broadcast is large enough for Open MPI to use every interface that it is allowed.
const MPI_PROGRAM: &str = "from mpi4py import MPI
world = MPI.COMM_WORLD
world.bcast(bytes(4000000))
total = world.allreduce(1)
if world.rank == 0:
    print('ranks', total)
";
const MPI_PACKAGES: &str = "packages: [openmpi-bin, python3-mpi4py]";

/// As Docker leaves it, with one container running.
const DOCKER_BRIDGE: &str =
    "ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0
    ip link add veth0 master docker0 type veth peer veth1
    for link in docker0 veth0 veth1; do ip link set $link up; done";

fn gpu_and_mpi_jobs_run(lab: &Lab) {
    let hosts = lab.hosts(["head", "gpu1"]);
    hosts.iter().for_each(|host| host.install("--no-install-recommends iproute2"));
    lab.config(&[HEAD, "gpu1"], MPI_PACKAGES);
    run_peoples_jobs(lab, &hosts);
    let head = &hosts[0];

    // The user's own choice of interfaces wins, however it is made.
    let include = "OMPI_MCA_btl_tcp_if_include=eth0";
    for script in [
        format!("export {include}; srun python3 /opt/ranks.py"),
        "mpirun --mca btl_tcp_if_include eth0 python3 /opt/ranks.py".into(),
    ] {
        assert_eq!(run_on_both(&hosts, &script), "ranks 2", "{script}");
    }
    let shown = |before: &str, name: &str| {
        head.as_user(&format!("{before} srun -N2 sh -c 'echo ${name}' | uniq"))
    };
    assert_eq!(shown(include, "OMPI_MCA_btl_tcp_if_exclude"), "");
    assert_eq!(shown("OMPI_MCA_btl_tcp_if_exclude=x", "OMPI_MCA_btl_tcp_if_exclude"), "x");
    assert_eq!(shown("NCCL_SOCKET_IFNAME=ib0", "NCCL_SOCKET_IFNAME"), "ib0");
    assert!(shown("", "NCCL_SOCKET_IFNAME").starts_with("^lo,veth,docker,br-,"));
    assert_eq!(shown("XDG_RUNTIME_DIR=/run/user/77", "XDG_RUNTIME_DIR"), "");
    // Gloo offers this address to its peers.
    let own_addresses =
        "srun -N2 sh -c 'getent ahostsv4 $(hostname) | head -n 1' | cut -d' ' -f1 | sort";
    assert_eq!(head.as_user(own_addresses), format!("{}\n{}", hosts[0].address, hosts[1].address));

    let limits = "sh -c 'ulimit -l; ulimit -n'";
    let of_node = head.as_user(&format!("srun {limits}"));
    assert_eq!(head.as_user(&format!("ulimit -Sl 64; ulimit -Sn 64; srun {limits}")), of_node);
    assert!(of_node.lines().all(|limit| limit != "64"), "{of_node}");
    lab.run("cluster doctor").succeeded().says("Nothing is wrong");
}

/// With cgroups, as real machines have it.
fn gpu_and_mpi_jobs_run_confined(lab: &Lab) {
    let hosts = lab.vms(["head", "gpu1"]);
    lab.write(
        "cluster.yaml",
        &format!("name: lab\nssh: {{ hosts: [{{ host: {HEAD} }}, gpu1] }}\n{MPI_PACKAGES}"),
    );
    run_peoples_jobs(lab, &hosts);
}

fn run_peoples_jobs(lab: &Lab, hosts: &[Host; 2]) {
    let [head, gpu1] = hosts;
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    for host in hosts {
        host.sh(DOCKER_BRIDGE);
        host.write("/opt/ranks.py", MPI_PROGRAM);
    }
    gpu1.write("/home/alice/.ssh/authorized_keys", &lab.make_key("alice"));
    gpu1.write("/etc/systemd/logind.conf.d/brisk.conf", "[Login]\nUserStopDelaySec=0\n");
    gpu1.sh("systemctl restart systemd-logind");
    lab.up();

    let test_jobs = head.sh("scontrol -o show jobs | grep 'JobName=cluster-verify .*BatchFlag=1'");
    let of_gpu1 = test_jobs.lines().find(|job| job.contains(" NodeList=gpu1 ")).unwrap();
    assert!(
        ["UserId=nobody(", "JobState=COMPLETED", "gpu:1"].iter().all(|it| of_gpu1.contains(it)),
        "{of_gpu1}"
    );

    let script =
        "env | grep 'VISIBLE_DEV\\|GPU_DEVICE\\|ZE_AFF' >/dev/shm/batch; touch /var/tmp/began
        until [ -e /var/tmp/finish ]; do sleep 0.1; done; cat /dev/shm/batch";
    let job = submit(head, "--gres=gpu:1", script);
    wait_until("the job has its shared memory", || gpu1.test("[ -e /var/tmp/began ]"));
    lab.log_in("alice", "gpu1", "loginctl show-user alice").succeeded();
    wait_until("logind has forgotten her", || !gpu1.test("loginctl show-user alice"));
    gpu1.sh("touch /var/tmp/finish");
    await_completion(head, &job);
    assert_eq!(gpu1.sh(&format!("cat /var/tmp/job-{job}")), "CUDA_VISIBLE_DEVICES=0");

    assert_eq!(head.as_user("srun -N2 python3 /opt/ranks.py"), "ranks 2");
    assert_eq!(run_on_both(hosts, "mpirun python3 /opt/ranks.py"), "ranks 2");
}

fn submit(head: &Host, options: &str, script: &str) -> String {
    head.as_user(&format!(
        "sbatch --parsable --no-requeue -o /var/tmp/job-%j {options} --wrap {}",
        quote(script)
    ))
}

/// Returns the output of a batch job on both nodes.
#[track_caller]
fn run_on_both(hosts: &[Host; 2], script: &str) -> String {
    let head = &hosts[0];
    let job = submit(head, "-N2 --time 3", script);
    await_completion(head, &job);
    hosts.iter().map(|host| host.run(&format!("cat /var/tmp/job-{job}")).stdout).collect()
}

/// As a cluster of the first release gets them: with jobs running and waiting.
fn new_defaults_spare_every_job(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    let untuned = "slurm:\n  isolation: none\n  settings: { DefCpuPerGPU: 0, MpiDefault: none, PropagateResourceLimits: ALL }";
    lab.config(&[HEAD], untuned);
    lab.up();
    // A batch job is bound to its CPUs, so each of the first two cores has one that exists.
    let order: Vec<_> = (0..16).map(|core| format!("{core},{}", core + 16)).collect();
    head.set_processor(&format!(
        "HWLOC_SYNTHETIC=pack:1 core:16 pu:2(indexes={})",
        order.join(",")
    ));
    lab.up();
    // The made-up processor's CPUs can't be bound to.
    let cpus = |options: &str| {
        head.as_user(&format!("srun --cpu-bind=none {options} printenv SLURM_CPUS_ON_NODE"))
    };
    assert_eq!(cpus("--gres=gpu:1"), "2");

    let running = start_job(&head, &head);
    let memory: u64 = head.sh("sinfo -h -o %m").parse().unwrap();
    let queued = ["--mem=1G".into(), format!("--mem-per-cpu={}M", memory / 3)]
        .map(|memory| submit(&head, &format!("--hold --gres=gpu:1 {memory}"), "true"));
    lab.config(&[HEAD], "");
    let at_risk = format!("might then never start: {}\"", queued[1]);
    lab.cluster("plan").succeeded().says("default-deferred");
    lab.up().says(&at_risk);
    head.sh(&format!("scontrol release {}", queued[1]));
    await_completion(&head, &queued[1]);
    lab.up();
    lab.assert_settled();
    head.sh(&format!("scontrol release {}", queued[0]));
    await_completion(&head, &queued[0]);

    // Beside the small job, which still runs.
    assert_eq!(
        [cpus("--gres=gpu:1"), cpus("--gres=gpu:2"), cpus("--gres=gpu:1 -c4")],
        ["14", "28", "4"]
    );
    end_job(&head, &head, &running);
}

/// One performance core and one efficiency core, each with one thread.
const CORE_ULTRA: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" allowed_nodeset="0x1" gp_index="1">
<object type="Package" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="2">
<object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="3" local_memory="1073741824"/>
<object type="Core" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="4">
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="5"/>
</object>
<object type="Core" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1" gp_index="6">
<object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1" gp_index="7"/>
</object>
</object>
</object>
<cpukind cpuset="0x2"><info name="CoreType" value="IntelAtom"/><info name="FrequencyMaxMHz" value="4600"/></cpukind>
<cpukind cpuset="0x1"><info name="CoreType" value="IntelCore"/><info name="FrequencyMaxMHz" value="5500"/></cpukind>
</topology>
"#;

fn efficiency_cores_are_used(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.config(
        &[HEAD],
        "slurm:\n  isolation: none\n  settings: { SlurmdParameters: shutdown_on_reboot }",
    );
    lab.up();
    head.write("/etc/processor.xml", CORE_ULTRA);
    head.set_processor("HWLOC_XMLFILE=/etc/processor.xml");
    // The kernel's count, whatever this machine has.
    head.write("/usr/local/bin/getconf", "#!/bin/sh\necho 2\n");
    head.sh("chmod 755 /usr/local/bin/getconf");
    let up = lab.up().says("Slurm uses 1 of this host's 2 CPUs").says("allow_ecores");
    assert_eq!(up.rows("nodes", &["cpus"]), ["1"]);

    // Slurm would end a job whose node's cores change under it.
    let job = start_job(&head, &head);
    lab.config(&[HEAD], "");
    let up = start_waiting(lab, |script| lab.command(script), "up");
    end_job(&head, &head, &job);
    assert_eq!(Output::finish(up).succeeded().rows("nodes", &["cpus", "state"]), ["2 idle"]);
    assert_eq!(head.as_user("srun -c2 nproc"), "2");
    lab.run("cluster doctor").succeeded().says("Nothing is wrong");
}

fn a_jobs_text_deceives_nobody(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[0, 1, 2, 3].map(|minor| Gpu("RTX 3080", minor)));
    lab.config(&[HEAD], "");
    lab.up();
    head.set_processor("HWLOC_SYNTHETIC=pack:1 core:4 pu:1");
    lab.up();
    let forged = "x\n\nJobId=99 JobName=x\n   UserId=ada(1) GroupId=ada(1)\n   Socks/Node=*\n   JOB_GRES=gpu:4\n     \
        Nodes=head CPU_IDs=0 Mem=1 GRES=gpu:rtx3080:4(IDX:0-3)\n\u{1e}stopped\nRUNNING|main|head|99|ada|0:01|None";
    let forged = quote(forged);
    let options = format!("-J {forged} --comment {forged} -D /var/tmp/{forged}");
    head.as_user(&format!("mkdir -p /var/tmp/{forged}"));
    // An array, whose last task has the array's id, on the two CPUs that exist.
    let array = submit(&head, &format!("{options} --gres=gpu:1 -c1 --array=1-2"), "sleep 600");
    wait_until("two run", || head.sh("squeue -h -t running -o %A | wc -l") == "2");
    // One with no card, and one that waits.
    let plain = head.as_user(&format!(
        "salloc --no-shell {options} 2>&1 | sed -n 's/.*Granted job allocation //p'"
    ));
    let held = submit(&head, &format!("{options} --gres=gpu:1 --hold"), "true");
    let first_task = head.sh(&format!("squeue -h -j {array}_1 -o %A"));

    let status = lab.cluster("status").succeeded();
    let cards = status.json()["nodes"][0]["cards"].take();
    let holders =
        cards.as_array().unwrap().iter().map(|it| json!([it["index"], it["job"], it["user"]]));
    let expected =
        json!([[0, first_task, "alice"], [1, array, "alice"], [2, null, null], [3, null, null]]);
    assert_eq!(json!(Vec::from_iter(holders)), expected);
    let mut jobs = status.rows("jobs", &["id", "user", "state"]);
    let mut expected = [
        format!("{plain} alice running"),
        format!("{array}_1 alice running"),
        format!("{array}_2 alice running"),
        format!("{held} alice pending"),
    ];
    jobs.sort();
    expected.sort();
    assert_eq!(jobs, expected);
}
