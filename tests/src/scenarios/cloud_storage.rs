//! Scratch disks and volumes that grow, with a group of login nodes; and EFS under a budget.

use serde_json::json;

use super::account::{config, text};
use crate::bed::{Cloud, Instance, Lab, Machines};

scenarios![Slow login_nodes_scratch_and_growth, Api efs_has_a_fixed_price_under_a_budget];

/// A container may not grow a mounted file system. `storage::the_aws_example` does that in a VM.
pub(super) fn note_growth(node: &Instance) {
    node.write(
        "/usr/local/sbin/resize2fs",
        "#!/bin/sh\nblockdev --getsize64 \"$1\" >/run/grown-to\n",
    );
    node.sh("chmod +x /usr/local/sbin/resize2fs");
}

fn login_nodes_scratch_and_growth(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.run("ssh-keygen -y -f .ssh/id_ed25519 >key.pub").succeeded();
    let write = |gib: u16, scratch: &str| {
        let controller =
            format!("controller: {{ instance_type: m7i-flex.large, data_volume: {gib}GiB }}");
        let groups = format!(
            "job: {{ instance_type: m6id.large, count: 1, {scratch} }}, door: {{ instance_type: m5.large, count: 1, roles: [login] }}"
        );
        config(lab, &[&controller], &groups, "users: { accounts: { ada: { ssh_keys: key.pub } } }");
    };
    write(2, "scratch: true");
    let up = cloud.cluster("up").succeeded();
    assert_eq!(
        up.rows("nodes", &["name", "state"]),
        ["controller up", "door-1 unmonitored", "job-1 idle"]
    );
    let address = up.json()["nodes"][1]["public_address"].take();
    let as_ada = |command: &str| {
        lab.run(&format!("ssh -F none -i .ssh/id_ed25519 -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no ada@{} '{command}'", text(&address)))
    };
    as_ada("cluster status").succeeded().says("job-1");
    assert!(
        as_ada("srun sh -c \"echo kept >/scratch/file; findmnt -no SOURCE /scratch\"")
            .succeeded()
            .stdout
            .starts_with("/dev/nvme")
    );

    let controller = cloud.host("controller");
    note_growth(&controller);
    write(4, "scratch: /local");
    cloud.faults(json!({ "stuck": ["optimizing"], "drop_replies": true }));
    cloud.cluster("up").succeeded().says("data volume to 4 GiB");
    cloud.cluster("plan --check").succeeded();
    assert_eq!(controller.sh("cat /run/grown-to"), (4_u64 << 30).to_string());
    assert_eq!(cloud.host("job-1").sh("cat /local/file"), "kept");
    write(8, "scratch: /local");
    cloud.cluster("up").exited(2).says("is still being changed");
    write(3, "scratch: /local");
    cloud.cluster("plan").succeeded().says("a volume can't shrink");
    cloud.assert_policy_suffices();

    cloud.faults(json!({}));
    cloud.cluster("stop --yes").succeeded();
    cloud.cluster("start").succeeded();
    assert_eq!(
        cloud.host("job-1").sh("stat -c %a /local; ls /local"),
        "1777\ncluster-scratch\nlost+found"
    );
}

fn efs_has_a_fixed_price_under_a_budget(lab: &Lab) {
    const DAY: i64 = 24 * 60 * 60;
    let cloud = Cloud::start(lab, Machines::None);
    let up = |budget: &str| {
        let storage = "storage: { /efs: { efs: { infrequent_access_after: 7d } } }";
        config(
            lab,
            &[],
            "job: { instance_type: m5.large, count: 1 }",
            &format!("{storage}\n{budget}"),
        );
        cloud.provision()
    };
    let settings = || {
        let found = cloud.aws("efs", "describe_file_systems", json!({}))["FileSystems"][0].take();
        let which = json!({ "FileSystemId": found["FileSystemId"] });
        let policies =
            cloud.try_aws("efs", "describe_lifecycle_configuration", which).unwrap_or_default();
        (text(&found["ThroughputMode"]), policies["LifecyclePolicies"][0].clone())
    };
    let (budget, away) = ("budget: { monthly: 5000 }", json!({ "TransitionToIA": "AFTER_7_DAYS" }));
    assert!(up(budget).contains("no file of /efs moves to Infrequent Access"));
    assert_eq!(settings(), ("bursting".into(), json!(null)));
    up("");
    assert_eq!(settings(), ("elastic".into(), away));

    assert!(
        up(budget)
            .contains("/efs keeps its elastic throughput, whose cost the budget does not count")
    );
    cloud.move_clock(DAY);
    up(budget);
    let back = json!({ "TransitionToPrimaryStorageClass": "AFTER_1_ACCESS" });
    assert_eq!(settings(), ("bursting".into(), back));
}
