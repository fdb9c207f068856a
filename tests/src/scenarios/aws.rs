//! The AWS backend, with a container for each instance.

use serde_json::json;

use super::{
    account::{POLICY, config, tag, text},
    await_completion, end_job, start_job, start_waiting,
};
use crate::bed::{Cloud, Lab, Machines, Output, wait_until};

scenarios![
    Cloud from_an_empty_account_and_back,
    Slow a_second_admin_needs_only_a_key,
    Slow a_running_cluster_changes,
];

const JOB: &str = "job: { instance_type: m7i-flex.xlarge, count: 1 }";
const ELASTIC: &str = "controller: { instance_type: m7i-flex.large, elastic_ip: true }";

#[track_caller]
fn remote(cloud: &Cloud, line: &str) -> String {
    cloud.run(&format!("cluster ssh -- {}", crate::bed::quote(line))).succeeded().stdout
}

fn no_job_writes_where_files_vanish(cloud: &Cloud) {
    let job = remote(cloud, "sbatch --parsable --wrap hostname");
    let controller = cloud.host("controller");
    await_completion(&controller, &job);
    assert_eq!(remote(cloud, &format!("cat slurm-{job}.out")), "job-1");

    let held = remote(cloud, "sbatch --parsable --hold --wrap true");
    for (line, place) in [
        ("cd /tmp; srun true", "working directory, /tmp,"),
        ("sbatch -D /homely --wrap true", "working directory, /homely,"),
        ("cd /; sbatch --wrap true", "output file, /slurm-%j.out,"),
        ("sbatch -o ../../tmp/%j --wrap true", "output file, /tmp/%j,"),
        ("sbatch -e /var/tmp/e --wrap true", "error file, /var/tmp/e,"),
        (&format!("scontrol update job {held} StdOut=/tmp/o"), "output file, /tmp/o,"),
    ] {
        let refused = controller.run(&format!("runuser -l ubuntu -c {}", crate::bed::quote(line)));
        refused.exited(1).says(place).says("use a directory under /home");
    }
    remote(cloud, &format!("scancel {held}"));
}

fn from_an_empty_account_and_back(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::BareContainers);
    let groups =
        format!("{JOB}, inner: {{ instance_type: m7i-flex.large, count: 1, public_ip: false }}");
    config(lab, &[ELASTIC], &groups, "packages: [make]");
    let up = cloud.cluster("up").succeeded();
    assert_eq!(
        up.rows("nodes", &["name", "state"]),
        ["controller up", "inner-1 idle", "job-1 idle"]
    );
    assert_eq!(remote(&cloud, "srun hostname; srun -p inner which make"), "job-1\n/usr/bin/make");
    no_job_writes_where_files_vanish(&cloud);
    assert_eq!(cloud.run("cluster ssh inner-1 -- hostname").succeeded().stdout, "inner-1");
    assert_eq!(lab.read(".ssh/known_hosts"), "");
    for node in ["controller", "inner-1"] {
        let (host, instance) = (cloud.host(node), cloud.instance(node));
        let key = host.sh("ssh-keyscan localhost 2>/dev/null | grep -v '^#' | cut -d' ' -f2,3");
        assert_eq!(
            (tag(&instance, "cluster:host-key"), tag(&instance, "cluster:launch-key")),
            (Some(&*key), None)
        );
        assert!(!host.sh("cat /var/lib/cloud/instance/user-data.txt").contains(&key));
    }

    cloud.take_calls();
    assert_eq!(cloud.cluster("up").succeeded().changes(), [""; 0]);
    cloud.cluster("plan --check").succeeded();
    assert_eq!(cloud.mutations(), [""; 0]);

    let address = cloud.instance("controller")["PublicIpAddress"].take();
    let job = remote(
        &cloud,
        "echo mine >notes; sbatch --parsable --no-requeue -o /dev/null --wrap 'sleep 600'",
    );
    wait_until("the job runs", || remote(&cloud, "squeue -h -o %t") == "R");
    cloud.cluster("stop").exited(2).says("interrupts 1 job");
    remote(&cloud, &format!("scancel {job}"));
    wait_until("the job has ended", || remote(&cloud, "squeue -h").is_empty());
    cloud.cluster("stop").succeeded().says("still billed");
    assert_eq!(cloud.cluster("status").succeeded().rows("nodes", &["state"]), ["stopped"; 3]);
    cloud.run("cluster ssh -- true").exited(1).says("cluster start");
    assert_eq!(
        cloud.cluster("start").succeeded().rows("nodes", &["state"]),
        ["up", "idle", "idle"]
    );
    assert_eq!(cloud.instance("controller")["PublicIpAddress"], address);
    assert_eq!(remote(&cloud, "cat notes; srun hostname"), "mine\njob-1");
    cloud.cluster("plan --check").succeeded();

    cloud.cluster("snapshots take").succeeded();
    cloud.cluster("down --yes").succeeded().says("still billed");
    assert_eq!(cloud.census(), "volume 1");
    config(lab, &[], JOB, "");
    cloud.cluster("up").succeeded();
    cloud.cluster("snapshots get notes --to kept").succeeded();
    assert_eq!(remote(&cloud, "cat notes kept"), "mine\nmine");
    cloud.cluster("doctor").says("the loss of that volume");
    let next: u32 = remote(&cloud, "srun printenv SLURM_JOB_ID").parse().unwrap();
    assert!(next > job.parse().unwrap(), "Slurm's state did not come back");

    // A machine that shows another key is not trusted, and can still be removed.
    cloud
        .host("controller")
        .sh("cd /etc/ssh; rm ssh_host_ed25519_key*; ssh-keygen -A; systemctl restart ssh");
    cloud.cluster("status").exited(1).has_errors(&["controller host-key-changed"]);
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
    config(lab, &[ELASTIC], &groups, "");
    cloud.assert_policy_suffices();
}

fn a_second_admin_needs_only_a_key(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.run("mkdir -p keys second/.ssh; ssh-keygen -q -t ecdsa -N '' -f second/.ssh/id_ecdsa; mv second/.ssh/id_ecdsa.pub keys/second.pub").succeeded();
    let keys = "admin_keys: [~/keys/second.pub]";
    let second =
        |command: &str| cloud.run(&format!("HOME=\"$HOME/second\" cluster --json {command}"));
    config(lab, &[], JOB, "");
    cloud.cluster("up").succeeded();
    second("status").exited(1).has_errors(&["controller login-refused"]).says("aws.admin_keys");
    config(lab, &[keys], JOB, "");
    cloud.cluster("up").succeeded();

    assert_eq!(second("status").succeeded().rows("nodes", &["name"]), ["controller", "job-1"]);
    assert_eq!(second("up").succeeded().says("admin-key-unread").changes(), [""; 0]);
    config(lab, &[keys], &JOB.replace("count: 1", "count: 2"), "");
    second("up").succeeded();
    assert_eq!(cloud.cluster("up").succeeded().changes(), [""; 0]);

    config(lab, &[], &JOB.replace("count: 1", "count: 2"), "");
    cloud.cluster("up").succeeded();
    second("ssh -- true").exited(1);
    second("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
}

fn a_running_cluster_changes(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let id = |node| text(&cloud.instance(node)["InstanceId"]);
    config(
        lab,
        &["ssh_allowed_cidrs: [203.0.113.0/24, 192.0.2.0/24]"],
        &JOB.replace("count: 1", "count: 2"),
        "",
    );
    cloud.cluster("up").succeeded();
    let before = ["controller", "job-1"].map(id);

    // All of these are live, but a node that leaves is asked about.
    let live = [ELASTIC, "tags: { grant: b }", &format!("iam_policies: ['{POLICY}']")];
    config(lab, &live, JOB, "");
    cloud
        .cluster("plan")
        .succeeded()
        .says("terminates job-2")
        .says("rule for SSH from 192.0.2.0/24");
    cloud.take_calls();
    cloud.cluster("up").exited(2).has_errors(&["confirmation-needed"]);
    assert_eq!(cloud.mutations(), [""; 0]);
    let [controller, first, second] = ["controller", "job-1", "job-2"].map(|node| cloud.host(node));
    let [lasting, last] = [&first, &second].map(|node| start_job(&controller, node));
    let waiting = start_waiting(lab, |it| cloud.command(it), "up --yes");
    second.sh("touch /var/tmp/finish");
    assert_eq!(
        Output::finish(waiting).succeeded().rows("nodes", &["name"]),
        ["controller", "job-1"]
    );
    await_completion(&controller, &last);
    assert_eq!(["controller", "job-1"].map(id), before);
    let job = cloud.instance("job-1");
    assert!(tag(&job, "grant") == Some("b") && job["IamInstanceProfile"].is_object());
    assert!(cloud.census().contains("address 1, instance 2,"));
    cloud.cluster("plan --check").succeeded();

    // The controller gets another type, or keeps its own if AWS has no room, and the job goes on.
    let kind = || text(&cloud.instance("controller")["InstanceType"]);
    config(lab, &[&ELASTIC.replace("m7i-flex", "m5"), live[1], live[2]], JOB, "");
    cloud.cluster("up").exited(2).says("restarts controller");
    let full = json!({ "action": "ec2:StartInstances", "code": "InsufficientInstanceCapacity", "status": 500, "times": 1 });
    cloud.faults(json!({ "errors": [full] }));
    cloud.cluster("up --yes").exited(1).has_errors(&["controller no-capacity"]);
    assert_eq!(kind(), "m7i-flex.large");
    let denied = json!({ "action": "ec2:ModifyInstanceAttribute", "code": "UnauthorizedOperation", "status": 403, "times": 1 });
    cloud.faults(json!({ "errors": [denied] }));
    cloud.cluster("up --yes").exited(1).has_errors(&["access-denied"]);
    controller.sh("systemctl is-active slurmctld");
    cloud.cluster("up --yes").succeeded();
    assert_eq!(kind(), "m5.large");
    end_job(&controller, &first, &lasting);

    let controller = ["controller: { instance_type: m5.large }"];
    config(lab, &controller, &JOB.replace("xlarge", "large"), "");
    cloud.cluster("up").exited(2).says("terminates job-1").says("releases the address");
    assert_eq!(cloud.cluster("up --yes").succeeded().rows("nodes", &["state"]), ["up", "idle"]);
    assert!(id("controller") == before[0] && id("job-1") != before[1]);
    assert!(!cloud.census().contains("address") && !cloud.census().contains("role"));

    // A controller that somebody terminated comes back with its data, and takes its nodes in.
    remote(&cloud, "echo mine >notes; sync");
    cloud.aws("ec2", "terminate_instances", json!({ "InstanceIds": [id("controller")] }));
    cloud.cluster("up").succeeded();
    assert_eq!(remote(&cloud, "cat notes; srun hostname"), "mine\njob-1");
    cloud.cluster("plan --check").succeeded();
    config(lab, &live, JOB, "");
    cloud.assert_policy_suffices();
}
