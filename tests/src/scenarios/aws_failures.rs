//! What is known beforehand on AWS, and what is left after a failure.

use serde_json::json;

use super::account::{POLICY, config};
use crate::bed::{Cloud, Lab, Machines, Output, wait_until};

scenarios![
    Api all_findings_come_in_one_pass,
    Slow rollback_leaves_an_empty_account,
];

fn all_findings_come_in_one_pass(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    let text = "name: work
aws:
  region: ap-northeast-1
  zone: ap-northeast-1a
  ssh_allowed_cidrs: [0.0.0.0/0]
  controller: { instance_type: m7i-flex.large }
  groups:
    a: { count: 1, instance_type: m7i.lrage }
    b: { count: 1, instance_type: m7i-flex.xlarge }
    c: { count: 1, instance_type: c7g.large, ami: ami-00000000000000002 }
    d:
      count: 3
      instance_type: g5.xlarge
      efa: true
      root_volume: 50GiB
    e: { count: 1, instance_type: c5n.18xlarge }
    f: { count: 1, instance_type: m5.large, ami: ami-00000000000000008 }
";
    lab.write("cluster.yaml", text);
    cloud.faults(json!({ "quotas": { "L-DB2E81BA": 8, "L-1216C47A": 1000 } }));
    let up = cloud.cluster("up").exited(2).says("needs 12 vCPUs of On-Demand G and VT");
    let mut found = up.findings(&["line", "level", "code"]);
    found.sort_by_key(|row| row.split(' ').next().unwrap().parse::<u32>().unwrap());
    let expected = [
        "5 WARNING open-to-all",
        "8 ERROR unknown-instance-type",
        "9 ERROR not-sold-in-zone",
        "10 ERROR wrong-architecture",
        "13 ERROR vcpu-quota",
        "14 ERROR efa-unsupported",
        "15 ERROR root-too-small",
        "16 WARNING efa-unused",
        "17 ERROR unsupported-os",
    ];
    assert_eq!(found, expected);
    assert!(up.json()["findings"].as_array().unwrap().iter().all(|it| it["remedy"].is_string()));

    config(lab, &[], "e: { count: 1, instance_type: c5n.18xlarge }", "");
    cloud.cluster("plan").succeeded();
    cloud.cluster("up --validation-failure-level WARNING").exited(2);
    cloud.cluster("plan --validation-failure-level WARNING --suppress efa-unused").succeeded();
    assert_eq!(cloud.mutations(), [""; 0]);
}

fn rollback_leaves_an_empty_account(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.write("hook.sh", "[ $CLUSTER_NODE != $1 ] || { echo the-reason; exit 1; }");
    let set = |count: u8, failing: &str| {
        let aws = [
            "controller: { instance_type: m7i-flex.large, elastic_ip: true }",
            &format!("iam_policies: ['{POLICY}']"),
        ];
        let hooks =
            format!("hooks: {{ on_node_configured: {{ script: hook.sh, args: {failing} }} }}");
        config(
            lab,
            &aws,
            &format!("job: {{ instance_type: m7i-flex.large, count: {count} }}"),
            &hooks,
        );
    };
    set(1, "job-1");
    let up = cloud.cluster("up --rollback-on-failure").exited(1).has_errors(&["job-1 hook-failed"]);
    assert!(!up.stdout.contains("still-billed"));
    assert_eq!(cloud.census(), "");
    let saved = lab.run(
        "tar -tzf .local/state/cluster/work/*.tar.gz; tar -xzOf .local/state/cluster/work/*.tar.gz",
    );
    saved.says("hook.sh: the-reason").says("job-1/cloud-init.log").says("controller/console.log");

    set(1, "job-2");
    cloud.cluster("up").succeeded();
    let before = cloud.holdings();
    set(2, "job-2");
    cloud.cluster("up --rollback-on-failure").exited(1).has_errors(&["job-2 hook-failed"]);
    assert_eq!(cloud.holdings(), before);
    assert_eq!(cloud.run("cluster ssh -- 'sinfo -h -o %N; srun hostname'").stdout, "job-1\njob-1");

    // An instance that ends before it has answered.
    set(2, "none");
    cloud
        .host("controller")
        .sh("echo AllowTcpForwarding no >/etc/ssh/sshd_config.d/00.conf; systemctl reload ssh");
    let up = Output::start(&mut cloud.command("cluster --json up --limit job-2 2>log"), "");
    wait_until("it boots", || lab.read("log").contains("job-2: booting"));
    cloud.host("job-2");
    cloud.aws(
        "ec2",
        "stop_instances",
        json!({ "InstanceIds": [cloud.instance("job-2")["InstanceId"]] }),
    );
    let up = Output::finish(up).exited(1).has_errors(&["job-2 host-unreachable"]);
    assert!(up.says("never answered; its instance is stop").stdout.contains("\"log\""));
    cloud
        .run("cluster logs job-2")
        .exited(1)
        .says("job-2: console")
        .says("(the instance is stopped");
    cloud.assert_policy_suffices();
}
