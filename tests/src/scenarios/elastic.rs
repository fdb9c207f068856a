//! Nodes that exist only while jobs need them.

use serde_json::{Value, json};

use super::account::{POLICY, config, tag, text};
use crate::bed::{Cloud, Lab, Machines, Output, Root, wait_until};

scenarios![
    Cloud a_job_brings_its_node,
    Slow no_room_and_lost_instances,
    Slow changes_spare_jobs,
    Slow one_nodes_trouble_stays_its_own,
    Slow failed_set_ups_pause_the_group,
    Slow a_hundred_at_once,
    SlowVm shares_reach_a_new_node,
];

/// Slurm's own pauses, cut short: before a requeued job may start, and after a node is ended.
pub(super) const IMPATIENT: &str = "settings: { AuthInfo: cred_expire=5, SuspendTimeout: 5, SlurmctldParameters: power_save_interval=1 }";
const PEOPLE: &str = "users: { accounts: { alice: { uid: 2001 } } }";
const HOOK: &str = "hooks: { on_node_configured: [{ script: hook.sh, roles: [compute] }] }";

/// `group` are further keys of the elastic group `job`.
pub(crate) fn write_config(lab: &Lab, aws: &[&str], group: &str, more: &str) {
    let group = format!("job: {{ instance_type: [m7i-flex.large, m5.large], {group} }}");
    config(lab, aws, &group, &format!("{PEOPLE}\n{more}"));
    let text = lab
        .read("cluster.yaml")
        .replace("isolation: none", &format!("isolation: none, {IMPATIENT}"));
    lab.write("cluster.yaml", &text);
}

pub(super) fn submit(controller: &Root, options: &str, script: &str) -> String {
    controller.as_user(&format!("sbatch --parsable -o /dev/null {options} --wrap '{script}'"))
}

#[track_caller]
pub(super) fn await_job(controller: &Root, id: &str, state: &str) -> String {
    let mut shown = String::new();
    wait_until(&format!("job {id} is {state}"), || {
        shown = controller.run(&format!("scontrol show job {id}")).stdout;
        assert!(!shown.contains("JobState=FAILED"), "{shown}");
        shown.contains(&format!("JobState={state}"))
    });
    shown
}

/// With its reason.
pub(super) fn state(controller: &Root, name: &str) -> String {
    controller.sh(&format!("sinfo -h -N -n {name} -o '%t %E'"))
}

pub(super) fn awake(cloud: &Cloud) -> Vec<Value> {
    let filters = json!({ "Filters": [
        { "Name": "tag-key", "Values": ["cluster:elastic"] },
        { "Name": "instance-state-name", "Values": ["pending", "running", "stopped", "shutting-down"] },
    ] });
    let found = cloud.aws("ec2", "describe_instances", filters)["Reservations"].take();
    found.as_array().unwrap().iter().map(|it| it["Instances"][0].clone()).collect()
}

#[track_caller]
pub(super) fn await_none_awake(cloud: &Cloud, controller: &Root) {
    let is_off = "! sinfo -h -N -o '%N %t' | grep -v -e '~$' -e '^head '";
    wait_until("no elastic node is left", || controller.test(is_off) && awake(cloud).is_empty());
}

/// That can be a moment after its first job.
pub(super) fn await_noted_as_ready(cloud: &Cloud, name: &str) {
    wait_until("it is noted as ready", || {
        tag(&cloud.instance(name), "cluster:launch-key").is_none()
    });
}

pub(super) fn launches(cloud: &Cloud) -> Vec<Option<String>> {
    let calls = cloud.take_calls().into_iter();
    calls.filter(|call| call.action == "ec2:RunInstances").map(|call| call.error).collect()
}

/// As the timer would, but now.
pub(super) fn tend(controller: &Root) {
    controller.sh("systemctl reset-failed cluster-tend; systemctl start cluster-tend");
}

fn a_job_brings_its_node(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::BareContainers);
    lab.write("early.sh", "#!/bin/sh\necho $CLUSTER_NODE >>/etc/early\n");
    lab.write(
        "late.sh",
        "#!/bin/sh\necho \"$1 $CLUSTER_NODE\" | tee /etc/late; echo password=hunter2\n",
    );
    let site = |word: &str| {
        format!(
            "packages: [make]\nhooks: {{ on_node_start: [early.sh], on_node_configured: [{{ script: late.sh, args: [{word}] }}] }}"
        )
    };
    let group = |idle| {
        format!("max: 2, idle_timeout: {idle}, public_ip: false, iam_policies: ['{POLICY}']")
    };
    let logs = ["cloudwatch_logs: { retention: 7d }"];
    write_config(lab, &logs, &group("1h"), &site("one"));
    cloud
        .cluster("plan")
        .succeeded()
        .says("image for its elastic nodes")
        .says("controller's rights");
    let up = cloud.cluster("up").succeeded();
    let off = "idle+cloud+powered_down";
    assert_eq!(up.rows("nodes", &["state"]), ["up", off, off]);
    let controller = cloud.host("controller");
    await_none_awake(&cloud, &controller);
    cloud.cluster("plan --check").succeeded();
    cloud.run("cluster ssh job-1 -- true").exited(1).says("has no instance now");

    // With the operator's files gone, and from the image.
    lab.run("mkdir away; mv *.sh away").succeeded();
    cloud.take_calls();
    let first = submit(
        &controller,
        "-w job-1",
        "echo $(id -un; which make | xargs realpath; cat /etc/early /etc/late) >/var/tmp/seen",
    );
    // Slurm does not listen to a machine that booted before it was asked for.
    wait_until("Slurm has asked for it", || {
        !controller.sh("scontrol show node job-1").contains("POWERED_DOWN")
    });
    controller.sh("/usr/local/sbin/cluster-steward resume job-1; /usr/local/sbin/cluster-steward resume job-1");
    await_job(&controller, &first, "COMPLETED");
    let node = cloud.host("job-1");
    assert_eq!(node.sh("cat /var/tmp/seen"), "alice /usr/bin/make job-0 one job-1");
    assert_eq!(launches(&cloud), [None]);
    assert!(!controller.test("grep 'job-1: installing' /var/log/cluster-steward.log"));
    lab.run("mv away/* .").succeeded();

    // The role is for elastic nodes alone, and for root alone.
    await_noted_as_ready(&cloud, "job-1");
    let [own, elastic] =
        ["controller", "job-1"].map(|name| cloud.instance(name)["InstanceId"].take());
    let may_end = |caller, id| {
        cloud.allows(caller, "ec2:TerminateInstances", &json!({ "InstanceIds": [id] }))
    };
    assert_eq!(
        [may_end(&own, &elastic), may_end(&own, &own), may_end(&elastic, &elastic)],
        [true, false, false]
    );
    let retag =
        json!({ "Resources": [own], "Tags": [{ "Key": "cluster:elastic", "Value": "node" }] });
    assert!(!cloud.allows(&own, "ec2:CreateTags", &retag));
    // The address is the test host's own here, and its sshd answers there.
    controller.sh("ip address add 169.254.169.254/32 dev lo");
    let knock = "timeout 20 bash -c 'exec 3<>/dev/tcp/169.254.169.254/22'";
    controller.sh(knock);
    controller.run_as_user(knock).says("refused");
    controller.sh("ip address delete 169.254.169.254/32 dev lo");
    let private = "cat /var/lib/cluster/steward/* /var/log/cluster-steward.log";
    assert_eq!(controller.run_as_user(private).stdout, "");

    // A change reaches the node that runs, and the one that comes.
    write_config(lab, &logs, "max: 2, idle_timeout: 3s, public_ip: false", &site("two"));
    let lasting = submit(
        &controller,
        "-w job-1 --no-requeue",
        "until [ -e /var/tmp/finish ]; do sleep 0.1; done",
    );
    await_job(&controller, &lasting, "RUNNING");
    cloud.cluster("up").succeeded();
    assert_eq!(node.sh("cat /etc/late"), "two job-1");
    assert_eq!(cloud.instance("job-1")["IamInstanceProfile"], Value::Null);
    cloud.run("cluster doctor").succeeded().says("Nothing is wrong");
    let second = submit(&controller, "-w job-2", "grep -q two /etc/late && getent hosts job-1");
    await_job(&controller, &second, "COMPLETED");
    node.sh("touch /var/tmp/finish");
    await_job(&controller, &lasting, "COMPLETED");
    await_none_awake(&cloud, &controller);

    let stream = format!("job-1/{}/hook-late.sh", text(&elastic));
    let stored = cloud.aws(
        "logs",
        "get_log_events",
        json!({ "logGroupName": "/cluster/work", "logStreamName": stream }),
    );
    let stored = stored["events"].to_string();
    assert!(stored.contains("two job-1") && !stored.contains("hunter2"), "{stored}");
    assert_eq!(
        cloud.aws("logs", "describe_log_groups", json!({}))["logGroups"][0]["retentionInDays"],
        7
    );

    controller.sh("scontrol update NodeName=job-1 State=POWER_UP");
    wait_until("it is launched", || !awake(&cloud).is_empty());
    cloud.cluster("stop --yes").succeeded();
    assert!(awake(&cloud).is_empty());
    cloud.cluster("down --yes").succeeded();
    assert_eq!(cloud.census(), "log-group 1, volume 1");
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
    // The calls began with this config, which attaches a policy.
    write_config(lab, &logs, &group("1h"), &site("one"));
    cloud.assert_policy_suffices();
}

fn no_room_and_lost_instances(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    write_config(lab, &[], "max: 2, spot: true, retry_after: 20s, orphan_timeout: 20s", "");
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    let full = |kind| json!({ "action": "ec2:RunInstances", "code": "InsufficientInstanceCapacity", "status": 500, "containing": kind });
    cloud.faults(json!({ "errors": [full("")] }));
    cloud.take_calls();
    let job = submit(
        &controller,
        "",
        "touch /var/tmp/started; until [ -e /var/tmp/finish ]; do sleep 0.1; done",
    );
    wait_until("the group rests", || {
        controller.sh("sinfo -h -N -o %E").matches("InsufficientInstanceCapacity").count() == 2
    });
    assert_eq!(launches(&cloud).len(), 2, "one for each type");
    cloud.faults(json!({ "errors": [full("m7i-flex")] }));
    cloud.cluster("status").succeeded().says("group-resting");

    let await_run = |restarts: u8| {
        let mut shown = String::new();
        wait_until("the job runs anew", || {
            tend(&controller);
            shown = controller.run(&format!("scontrol show job {job}")).stdout;
            shown.contains("JobState=RUNNING") && shown.contains(&format!("Restarts={restarts}"))
        });
        let name = shown.split("BatchHost=").nth(1).unwrap().split_whitespace().next().unwrap();
        let node = cloud.host(name);
        wait_until("the job has started", || node.test("[ -e /var/tmp/started ]"));
        (node, cloud.instance(name))
    };
    let (_, instance) = await_run(1);
    assert_eq!(
        ["InstanceType", "InstanceLifecycle"].map(|key| text(&instance[key])),
        ["m5.large", "spot"]
    );
    // AWS takes it back: once with no warning, and once with a shutdown.
    cloud.aws("ec2", "terminate_instances", json!({ "InstanceIds": [instance["InstanceId"]] }));
    await_run(2).0.run("systemctl poweroff");
    let (node, _) = await_run(3);
    node.sh("touch /var/tmp/finish");
    await_job(&controller, &job, "COMPLETED");

    controller.sh("systemctl stop slurmctld");
    wait_until("the node has ended itself", || awake(&cloud).is_empty());
}

/// An admin's commands, and changes that fail or must wait, leave the group able to run jobs.
fn changes_spare_jobs(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.write("first.sh", "#!/bin/sh\n");
    lab.write("second.sh", "#!/bin/sh\n");
    let hooks =
        |name| format!("hooks: {{ on_node_configured: [{{ script: {name}, roles: [compute] }}] }}");
    let profile = json!({ "InstanceProfileName": "theirs" });
    let role = json!({ "RoleName": "another-name", "AssumeRolePolicyDocument": "{}" });
    cloud.aws("iam", "create_instance_profile", profile);
    cloud.aws("iam", "create_role", role);
    let both = json!({ "InstanceProfileName": "theirs", "RoleName": "another-name" });
    cloud.aws("iam", "add_role_to_instance_profile", both);
    let group = "max: 2, idle_timeout: 1h, instance_profile: theirs";
    write_config(lab, &[], group, &hooks("first.sh"));
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    let edit = |from, to| lab.write("cluster.yaml", &lab.read("cluster.yaml").replace(from, to));
    let roles = cloud.aws("iam", "list_roles", json!({ "PathPrefix": "/cluster/" }));
    let asked = json!({ "RoleName": roles["Roles"][0]["RoleName"] });
    let name = cloud.aws("iam", "list_role_policies", asked.clone())["PolicyNames"][0].take();
    let asked = json!({ "RoleName": asked["RoleName"], "PolicyName": name });
    assert!(cloud.aws("iam", "get_role_policy", asked).to_string().contains("role/another-name"));

    cloud.cluster("node drain 'job-[1-2]'").succeeded();
    cloud.cluster("node resume 'job-[1-2]'").succeeded();
    // Slurm refuses this one, so the hook that the record names is needed again.
    write_config(lab, &[], group, &hooks("second.sh"));
    edit("SuspendTimeout: 5", "SuspendTimeout: 5, SchedulerType: sched/none");
    cloud.cluster("up").says("config-rejected");
    controller.sh("systemctl restart slurmctld");
    let lasting = "until [ -e /var/tmp/finish ]; do sleep 0.1; done";
    let job = submit(&controller, "-w job-1 --no-requeue", lasting);
    await_job(&controller, &job, "RUNNING");
    await_noted_as_ready(&cloud, "job-1");

    // While `up` waits for one job, no other starts on the type that is to go.
    write_config(lab, &[], group, &hooks("first.sh"));
    edit("[m7i-flex.large, m5.large]", "m5.large");
    let mut up = cloud.command("exec cluster up --yes");
    let up = std::thread::spawn(move || Output::of(&mut up, ""));
    wait_until("it waits", || state(&controller, "job-1").starts_with("drng"));
    assert!(state(&controller, "job-2").starts_with("drain"));
    let queued = submit(&controller, "-w job-1 --no-requeue", lasting);
    cloud.host("job-1").sh("touch /var/tmp/finish");
    up.join().unwrap().succeeded();
    await_job(&controller, &job, "COMPLETED");
    await_job(&controller, &queued, "RUNNING");
    let instance = cloud.instance("job-1");
    assert_eq!(instance["InstanceType"], "m5.large");

    // A drain outlives the instance.
    cloud.cluster("node drain job-1 --reason suspect").succeeded();
    cloud.aws("ec2", "terminate_instances", json!({ "InstanceIds": [instance["InstanceId"]] }));
    wait_until("it is off", || {
        tend(&controller);
        state(&controller, "job-1").starts_with("down~")
    });
    tend(&controller);
    assert!(state(&controller, "job-1").ends_with("suspect"));

    await_job(&controller, &submit(&controller, "-w job-2", "true"), "COMPLETED");
    await_noted_as_ready(&cloud, "job-2");
    cloud.cluster("node reboot job-2").succeeded();
    wait_until("it is off, and in service", || state(&controller, "job-2").starts_with("idle~"));
    await_none_awake(&cloud, &controller);
}

/// A taken address, a change that fails on a node in service, and a node that does not answer.
fn one_nodes_trouble_stays_its_own(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.write("hook.sh", "#!/bin/sh\n");
    write_config(lab, &[], "max: 2, idle_timeout: 1h", HOOK);
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");

    let taken = controller.sh("getent hosts job-1 | cut -d ' ' -f 1");
    let subnet = cloud.instance("controller")["SubnetId"].take();
    let theirs = json!({ "SubnetId": subnet, "PrivateIpAddress": taken });
    cloud.aws("ec2", "create_network_interface", theirs);
    let lasting = "touch /var/tmp/started; until [ -e /var/tmp/finish ]; do sleep 0.1; done";
    let job = submit(&controller, "-w job-1", lasting);
    wait_until("it is down", || state(&controller, "job-1").contains("taken its address"));
    assert!(state(&controller, "job-2").starts_with("idle~"), "{}", state(&controller, "job-2"));
    cloud.cluster("up").succeeded();
    await_job(&controller, &job, "RUNNING");
    await_noted_as_ready(&cloud, "job-1");
    let node = cloud.host("job-1");
    wait_until("the job has started", || node.test("[ -e /var/tmp/started ]"));
    assert_ne!(cloud.instance("job-1")["PrivateIpAddress"], taken);

    lab.write("hook.sh", "#!/bin/sh\necho >>/run/tries; [ -e /run/mended ]\n");
    cloud.cluster("up").says("hook.sh");
    let claim = "/run/cluster/node-job-1.lock";
    let await_steward = || {
        tend(&controller);
        let is_at_work = "systemctl list-units | grep 'cluster steward resume'";
        wait_until("the steward is done", || !controller.test(is_at_work));
    };
    let has_failed = || {
        await_steward();
        controller.sh(&format!("cat {claim}")).ends_with("failed")
    };
    wait_until("the steward has tried too", has_failed);
    await_steward();
    assert_eq!(node.sh("wc -l </run/tries"), "2", "once by `up`, and once by the steward");
    node.sh("touch /run/mended");
    controller.sh(&format!("touch -d '10 minutes ago' {claim}"));
    wait_until("it has tried again", || !has_failed());
    assert_eq!(node.sh("wc -l </run/tries"), "3");

    node.sh("systemctl disable --now ssh.socket ssh");
    cloud.cluster("users align --yes").succeeded().says("left-out");

    // A node that has drained itself keeps its job, and is then ended long before its idle time is up.
    node.sh("mount -t tmpfs -o size=100M small /var/tmp");
    super::health::check(&node);
    assert!(state(&controller, "job-1").contains("health: "));
    tend(&controller);
    node.sh("touch /var/tmp/finish");
    await_job(&controller, &job, "COMPLETED");
    wait_until("it is off, and in service", || {
        tend(&controller);
        state(&controller, "job-1").starts_with("idle~") && awake(&cloud).is_empty()
    });

    // The next machine is not taken for set up because the last one was.
    cloud.boot_no_more();
    controller.sh(&format!("[ -s {claim} ] && scontrol update NodeName=job-1 State=POWER_UP"));
    wait_until("its note is gone", || !controller.test(&format!("[ -s {claim} ]")));
}

fn failed_set_ups_pause_the_group(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.write("hook.sh", "#!/bin/sh\necho the licence server is away; exit 7\n");
    write_config(lab, &[], "max: 4, idle_timeout: 1h", HOOK);
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    cloud.take_calls();
    let job = submit(&controller, "", "true");
    wait_until("the group is paused", || {
        controller.sh("sinfo -h -N -o %E").matches("group paused").count() == 4
    });
    await_none_awake(&cloud, &controller);
    tend(&controller);
    assert_eq!(launches(&cloud).len(), 3);
    cloud.cluster("status").succeeded().says("group-paused");
    cloud.cluster("doctor").exited(2).has_errors(&["group-paused"]).says("hook.sh");
    cloud
        .run("cluster logs controller --service failed-nodes")
        .succeeded()
        .says("the licence server is away");

    lab.write("hook.sh", "#!/bin/sh\n");
    cloud.cluster("up").succeeded();
    await_job(&controller, &job, "COMPLETED");
    // Slurm's own call to end it is lost.
    let denied = json!({ "action": "ec2:TerminateInstances", "code": "UnauthorizedOperation", "status": 403, "times": 1 });
    cloud.faults(json!({ "errors": [denied] }));
    let name = tag(&awake(&cloud)[0], "cluster:node").unwrap().to_owned();
    controller.sh(&format!("scontrol update NodeName={name} State=POWER_DOWN"));
    await_none_awake(&cloud, &controller);
    controller.sh("grep 'access-denied' /var/log/cluster-steward.log");
}

fn a_hundred_at_once(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    write_config(lab, &[], "max: 100", "");
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    await_none_awake(&cloud, &controller);
    cloud.boot_no_more();
    cloud.faults(json!({ "limit_launches": true }));
    cloud.take_calls();
    controller.sh("scontrol update 'NodeName=job-[1-100]' State=POWER_UP; /usr/local/sbin/cluster-steward resume 'job-[41-100]'");
    let mut calls = Vec::new();
    for count in [25, 50, 75, 100] {
        wait_until(&format!("{count} are launched"), || {
            calls.extend(launches(&cloud));
            calls.len() >= count
        });
    }
    assert_eq!(calls, vec![None; 100]);
    let names: std::collections::BTreeSet<_> =
        awake(&cloud).iter().map(|it| tag(it, "cluster:node").unwrap().to_owned()).collect();
    assert_eq!(names.len(), 100);
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
}

/// With no image, and with a `cluster` that is not the operator's own.
fn shares_reach_a_new_node(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Vms);
    config(
        lab,
        &[],
        "job: { instance_type: t3.micro, max: 1, idle_timeout: 10s }",
        &format!("{PEOPLE}\nbinary: other\nstorage: {{ /shared: {{}}, /efs: {{ efs: {{}} }} }}"),
    );
    lab.write("other", "#!/bin/sh\n");
    cloud.cluster("plan").exited(2).has_errors(&["unfit-binary"]);
    lab.run("strip -o other \"$(command -v cluster)\"").succeeded();
    let full = json!({ "action": "ec2:RunInstances", "code": "InsufficientInstanceCapacity", "status": 500, "containing": "job-0" });
    cloud.faults(json!({ "errors": [full] }));
    cloud.cluster("up").succeeded().says("no-image");
    let controller = cloud.host("controller");
    let job = submit(&controller, "", "hostname | tee /efs/file /shared/file");
    cloud.host("job-1");
    await_job(&controller, &job, "COMPLETED");
    assert_eq!(controller.as_user("cat /efs/file /shared/file"), ["job-1"; 2].join("\n"));
    await_none_awake(&cloud, &controller);

    // Without a share, a job would write to the node's own disk.
    let id = cloud.aws("efs", "describe_file_systems", json!({}))["FileSystems"][0]["FileSystemId"]
        .take();
    let theirs = json!({ "ResourceId": id, "Tags": [{ "Key": "cluster:name", "Value": "other" }] });
    cloud.aws("efs", "tag_resource", theirs);
    let job = submit(&controller, "", "true");
    wait_until("it is down", || state(&controller, "job-1").contains("/efs is left out"));
    await_job(&controller, &job, "PENDING");
    await_none_awake(&cloud, &controller);
}
