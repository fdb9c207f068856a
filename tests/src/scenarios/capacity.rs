//! Groups with zones, subnets and reservations of their own.

use serde_json::{Value, json};

use super::{
    account::{config, tag, text},
    elastic::{
        await_job, await_none_awake, await_noted_as_ready, awake, launches, state, submit, tend,
        write_config,
    },
};
use crate::bed::{Cloud, Lab, Machines, wait_until};

scenarios![
    Slow a_job_moves_to_another_zone,
    Api each_zone_has_what_its_nodes_need,
    Api what_aws_forbids_is_refused_first,
    Slow a_block_has_its_window,
    Slow spot_nodes_warn_and_end_themselves,
];

const ZONES: &str = "zones: [ap-northeast-1a, ap-northeast-1c]";

/// The last letter of the zone of the node's instance.
fn zone(cloud: &Cloud, node: &str) -> char {
    text(&cloud.instance(node)["Placement"]["AvailabilityZone"]).chars().last().unwrap()
}

fn subnet_in(cloud: &Cloud, letter: char) -> String {
    let filters = json!({ "Filters": [{ "Name": "availability-zone", "Values": [format!("ap-northeast-1{letter}")] }] });
    text(&cloud.aws("ec2", "describe_subnets", filters)["Subnets"][0]["SubnetId"])
}

fn no_room_in(subnet: &str) -> Value {
    json!({ "errors": [{ "action": "ec2:RunInstances", "containing": subnet, "code": "InsufficientInstanceCapacity", "status": 500 }] })
}

pub(super) fn reserve(cloud: &Cloud, more: Value) -> String {
    let mut request = json!({ "InstanceType": "m5.large", "AvailabilityZone": "ap-northeast-1c", "InstanceCount": 1 });
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    text(
        &cloud.aws("ec2", "create_capacity_reservation", request)["CapacityReservation"]["CapacityReservationId"],
    )
}

fn a_job_moves_to_another_zone(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    write_config(
        lab,
        &[],
        &format!("max: 4, placement_group: true, public_ip: false, {ZONES}"),
        "",
    );
    cloud.cluster("up").succeeded();
    cloud.cluster("plan --check").succeeded();
    let controller = cloud.host("controller");
    await_none_awake(&cloud, &controller);

    // Slurm's first choice is refused. Two nodes are left, and they are in one zone.
    cloud.faults(no_room_in(&subnet_in(&cloud, 'c')));
    let job = submit(&controller, "-N 2", "srun true");
    assert!(await_job(&controller, &job, "COMPLETED").contains("NodeList=job-[1,3]"));
    assert_eq!([zone(&cloud, "job-1"), zone(&cloud, "job-3")], ['a', 'a']);
    assert!(
        ["job-2", "job-4"]
            .iter()
            .all(|it| state(&controller, it).contains("InsufficientInstanceCapacity"))
    );
    cloud.cluster("status").succeeded().says("could not launch a node in ap-northeast-1c");
    cloud.faults(json!({}));
    cloud.cluster("up").succeeded();
    controller.run_as_user("sbatch -o /dev/null --test-only -N 3 --wrap true").exited(1);
    controller.as_user("sbatch -o /dev/null --test-only -N 2 --wrap true");

    // An instance that is slow to end holds up no other node.
    ["job-1", "job-3"].iter().for_each(|it| await_noted_as_ready(&cloud, it));
    cloud.faults(json!({ "stuck": ["shutting-down"] }));
    controller.sh("scontrol update 'NodeName=job-[1,3]' State=POWER_DOWN");
    wait_until("they are off", || controller.test("! sinfo -h -N -o %t | grep -v '~$'"));
    controller.sh("scontrol update 'NodeName=job-[1-2]' State=POWER_UP");
    wait_until("the other is up", || state(&controller, "job-2").starts_with("idle "));
    assert_eq!(state(&controller, "job-1"), "idle# none");
    cloud.faults(json!({}));
    wait_until("it is up too", || state(&controller, "job-1").starts_with("idle "));

    write_config(lab, &[], "max: 2, public_ip: false", "");
    cloud.cluster("up --yes").succeeded().says("subnet in ap-northeast-1c");
    cloud.cluster("plan --check").succeeded();
    await_job(&controller, &submit(&controller, "-w job-2", "true"), "COMPLETED");
    assert_eq!(zone(&cloud, "job-2"), 'a');
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
}

fn each_zone_has_what_its_nodes_need(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    let write = |zones: &str| {
        let group = format!(
            "job: {{ instance_type: m5.large, count: 2, placement_group: true, buckets: {{ out: write }}, {zones} }}"
        );
        config(lab, &[], &group, "storage: { /efs: { efs: {} } }");
    };
    write(ZONES);
    cloud.faults(json!({ "drop_replies": true }));
    cloud.provision();
    assert_eq!(["controller", "job-1", "job-2"].map(|it| zone(&cloud, it)), ['a', 'a', 'c']);
    let census = cloud.census();
    assert!(
        ["mount-target 2", "placement-group 2", "subnet 2", "role 1"]
            .iter()
            .all(|it| census.contains(it)),
        "{census}"
    );
    let role = cloud.aws("iam", "list_roles", json!({}))["Roles"][0]["RoleName"].take();
    let policy =
        cloud.aws("iam", "get_role_policy", json!({ "RoleName": role, "PolicyName": "buckets" }));
    assert!(policy.to_string().contains("arn:aws:s3:::out/*"));
    cloud.assert_policy_suffices();

    // A node that is always on goes where there is room, and stays there.
    cloud.aws(
        "ec2",
        "terminate_instances",
        json!({ "InstanceIds": [cloud.instance("job-1")["InstanceId"]] }),
    );
    cloud.faults(no_room_in(&subnet_in(&cloud, 'a')));
    cloud.provision();
    cloud.faults(json!({}));
    assert!(!cloud.provision().contains("creating instance"));
    assert_eq!(zone(&cloud, "job-1"), 'c');
    while cloud.cluster_killed_at(1, "down --yes --delete-data").is_none() {}
    assert_eq!(cloud.census(), "");
}

fn what_aws_forbids_is_refused_first(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    let subnets = ["10.1", "10.2"].map(|start| {
        let vpc = cloud.aws("ec2", "create_vpc", json!({ "CidrBlock": format!("{start}.0.0/16") }))["Vpc"]["VpcId"].take();
        let request = json!({ "VpcId": vpc, "CidrBlock": format!("{start}.0.0/24"), "AvailabilityZone": "ap-northeast-1a" });
        text(&cloud.aws("ec2", "create_subnet", request)["Subnet"]["SubnetId"]).to_owned()
    });
    let (ours, block) = (
        reserve(&cloud, json!({})),
        reserve(
            &cloud,
            json!({ "ReservationType": "capacity-block", "StartDate": 3600, "EndDate": 90_000 }),
        ),
    );
    let (windows, borrowed) = (
        reserve(&cloud, json!({ "InstancePlatform": "Windows" })),
        format!("subnet: {}", subnets[0]),
    );
    let before = cloud.holdings();
    for (aws, group, words) in [
        (
            "",
            "count: 1, capacity_reservation: cr-0123456789abcdef0".into(),
            "there is no cr-0123456789abcdef0",
        ),
        ("", "count: 1, capacity_reservation: mine".into(), "is not a capacity reservation's id"),
        ("", format!("count: 2, capacity_reservation: {ours}"), "has room for only 1"),
        (
            "",
            format!("count: 1, capacity_reservation: {ours}, zones: [ap-northeast-1a]"),
            "is in ap-northeast-1c",
        ),
        (
            "",
            format!("max: 1, capacity_reservation: {ours}, spot: true"),
            "a spot instance can't use",
        ),
        (
            "",
            format!("max: 1, capacity_reservation: {block}, placement_group: true"),
            "can't go with `placement_group`",
        ),
        ("", format!("count: 1, capacity_reservation: {block}"), "can't be always on"),
        ("", format!("count: 1, capacity_reservation: {windows}"), "is for Windows"),
        ("", "count: 1, zones: [ap-northeast-1k]".into(), "does not sell m5.large"),
        ("", "count: 1, zones: [us-east-1a]".into(), "is not a zone of ap-northeast-1"),
        ("", format!("count: 1, subnets: [{}]", subnets[0]), "need `aws.subnet`"),
        (&borrowed, format!("count: 1, {ZONES}"), "list a subnet for each zone in `subnets`"),
        (&borrowed, format!("count: 1, subnets: [{}]", subnets[1]), "must be in one VPC"),
        (
            &borrowed,
            "count: 1, subnets: [subnet-0123456789abcdef0]".into(),
            "there is no subnet-0123456789abcdef0",
        ),
        ("", "count: 1, scratch: true".into(), "has no NVMe instance storage"),
        ("", "max: 1, roles: [login, compute]".into(), "login nodes are always on"),
        ("", "count: 1, roles: [login]".into(), "no group has a node to run jobs"),
    ] {
        config(
            lab,
            &Vec::from_iter((!aws.is_empty()).then_some(aws)),
            &format!("job: {{ instance_type: m5.large, {group} }}"),
            "",
        );
        cloud.cluster("up").exited(2).says(words);
    }
    assert_eq!(cloud.holdings(), before);

    // With a resource group, a full reservation does not become an on-demand instance.
    let group = "arn:aws:resource-groups:ap-northeast-1:123456789012:group/ours";
    config(
        lab,
        &["zone: ap-northeast-1c"],
        &format!("job: {{ instance_type: m5.large, count: 3, capacity_reservation: '{group}' }}"),
        "",
    );
    cloud.provision();
    assert!(
        cloud.census().contains("instance 3,")
            && cloud.instance("job-1")["CapacityReservationId"].is_string()
    );
}

fn a_block_has_its_window(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let block = |begins: i64| {
        reserve(
            &cloud,
            json!({ "ReservationType": "capacity-block", "StartDate": begins, "EndDate": begins + 7200 }),
        )
    };
    let write = |more: &str| {
        write_config(lab, &[], &format!("max: 1, {more}"), "");
        lab.write(
            "cluster.yaml",
            &lab.read("cluster.yaml").replace("m7i-flex.large, m5.large", "m5.large"),
        );
    };
    write(&format!("capacity_reservation: {}", block(86_400)));
    cloud.cluster("up").succeeded().says("the group's jobs wait until then");
    cloud.cluster("plan --check").succeeded();
    let controller = cloud.host("controller");
    let job = submit(&controller, "-t 10", "true");
    wait_until("it waits for the block", || {
        cloud.cluster("status").stdout.contains("it would not end before")
    });
    assert_eq!(
        cloud.cluster("status").rows("reservations", &["name", "nodes"]),
        ["job.not-begun job-1", "job.over job-1"]
    );
    assert_eq!(launches(&cloud), [None]);

    // This one has 80 minutes left before EC2 begins to end its instances.
    let current = block(-600);
    write(&format!("capacity_reservation: {current}"));
    let too_long = submit(&controller, "-t 85", "true");
    cloud.cluster("up --yes").succeeded();
    await_job(&controller, &job, "COMPLETED");
    let instance = cloud.instance("job-1");
    assert_eq!(
        [&instance["CapacityReservationId"], &instance["InstanceLifecycle"]],
        [&current, "capacity-block"]
    );
    await_job(&controller, &too_long, "PENDING");
    wait_until("the meter has counted it as paid for", || {
        controller.test("grep '\"kind\": *\"capacity-block' /var/lib/cluster/spending/ledger.json")
    });

    write("");
    cloud.cluster("up --yes").succeeded();
    await_job(&controller, &too_long, "COMPLETED");
    assert_eq!(controller.sh("scontrol show reservations"), "No reservations in the system");
}

/// Answers as the metadata service does, on the node's own loopback. It has a notice once /var/tmp/notice exists.
const METADATA: &str = r#"
import http.server, os
class Service(http.server.BaseHTTPRequestHandler):
    def answer(self, status, text):
        self.send_response(status); self.end_headers(); self.wfile.write(text)
    def do_PUT(self): self.answer(200, b"token")
    def do_GET(self):
        if self.headers["X-aws-ec2-metadata-token"] != "token": return self.answer(401, b"")
        open("/var/tmp/asked", "w").close()
        has_notice = self.path == "/latest/meta-data/spot/instance-action" and os.path.exists("/var/tmp/notice")
        self.answer(200 if has_notice else 404, b'{"action": "terminate"}')
http.server.HTTPServer(("127.0.0.1", 1338), Service).serve_forever()
"#;

fn spot_nodes_warn_and_end_themselves(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    write_config(lab, &[], "max: 1", "");
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    let image =
        || Vec::from_iter(cloud.holdings().into_iter().filter(|it| it.starts_with("image")));

    // Spot comes to a running cluster, whose account has never had any.
    write_config(lab, &[], "max: 1, spot: true, orphan_timeout: 20s", "");
    let old = image();
    cloud.cluster("up --renew-images nope").exited(2).says("the elastic groups are job");
    cloud.cluster("up --renew-images job").succeeded().says("role for spot instances");
    assert!(image().len() == 1 && image() != old);
    cloud.cluster("plan --check").succeeded();
    await_none_awake(&cloud, &controller);

    let script = "trap \"echo saved >/var/tmp/saved\" URG; touch /var/tmp/began; while :; do sleep 1 & wait; done";
    let job = submit(&controller, "", script);
    await_noted_as_ready_once_there(&cloud, "job-1");
    let node = cloud.host("job-1");
    node.write("/root/metadata.py", METADATA);
    node.write(
        "/etc/systemd/system/cluster-spot-notice.service.d/test.conf",
        "[Service]\nEnvironment=AWS_EC2_METADATA_DISABLED=false AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:1338\n",
    );
    node.sh("systemd-run python3 /root/metadata.py; systemctl daemon-reload; systemctl restart cluster-spot-notice");
    wait_until("it asks, and the job runs", || {
        node.test("[ -e /var/tmp/asked ] && [ -e /var/tmp/began ]")
    });
    node.sh("[ ! -e /var/tmp/saved ]; touch /var/tmp/notice");
    wait_until("the job is warned", || {
        node.test("[ -e /var/tmp/saved ] && grep -q terminate /run/cluster-spot-notice")
    });
    assert!(state(&controller, "job-1").starts_with("drng elastic: lost: AWS is taking"));
    await_job(&controller, &job, "RUNNING");
    let first = cloud.instance("job-1")["InstanceId"].take();
    cloud.aws("ec2", "terminate_instances", json!({ "InstanceIds": [first] }));
    wait_until("the job runs on another", || {
        tend(&controller);
        let shown = controller.sh(&format!("scontrol show job {job}"));
        shown.contains("JobState=RUNNING") && shown.contains("Restarts=1")
    });

    // The steward can't end it, and slurmctld still answers.
    await_noted_as_ready_once_there(&cloud, "job-1");
    cloud.host("job-1").sh("systemctl is-enabled cluster-deadline.timer; ! systemctl is-active cluster-deadline.timer; systemctl show poweroff.target | grep -x JobTimeoutUSec=3min");
    cloud.faults(json!({ "errors": [{ "action": "ec2:TerminateInstances", "code": "UnauthorizedOperation" }] }));
    controller.sh("scancel -u alice; scontrol update NodeName=job-1 State=POWER_DOWN");
    wait_until("it has ended itself", || awake(&cloud).is_empty());

    // The address is the test host's own here, and its sshd answers there.
    controller.sh("useradd --system ec2-instance-connect; systemctl restart cluster-guard; ip address add 169.254.169.254/32 dev lo");
    let knock = "timeout 20 bash -c 'exec 3<>/dev/tcp/169.254.169.254/22'";
    controller.sh(&format!("runuser -u ec2-instance-connect -- {knock}"));
    controller.run_as_user(knock).says("refused");
}

fn await_noted_as_ready_once_there(cloud: &Cloud, name: &str) {
    wait_until("it has an instance", || {
        awake(cloud)
            .iter()
            .any(|it| tag(it, "cluster:node") == Some(name) && it["State"]["Name"] == "running")
    });
    await_noted_as_ready(cloud, name);
}
