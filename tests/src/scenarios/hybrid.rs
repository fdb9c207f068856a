//! One cluster across a lab behind a NAT, and the simulated cloud.

use serde_json::{Value, json};

use super::{
    HEAD,
    account::text,
    await_completion,
    elastic::{IMPATIENT, await_job, await_none_awake, await_noted_as_ready, awake, launches},
    end_job,
    ldap::start_directory,
    start_job,
};
use crate::bed::{
    Browser, Campus, Cloud, Distro, Host, Lab, Machines, Root, Terminal, WebServer, quote,
    wait_until,
};

scenarios![
    Cloud a_lab_gains_a_cloud_and_loses_it,
    SlowMixed what_can_not_work_is_named,
    Slow a_job_outlives_short_outages,
    Slow billing_ends_in_long_outages,
    Slow kills_leave_one_gateway,
    Slow a_student_works_on_a_cloud_gpu,
    SlowVm a_share_crosses_the_link,
];

const LASTING: &str = "echo ${SLURM_RESTART_COUNT:-0} >/var/tmp/began; until [ -e /var/tmp/finish ]; do sleep 0.1; done";
const GATEWAY: &str = "10.188.33.1";

fn lab_config(lab: &Lab, hosts: &[&str], more: &str) {
    let slurm = format!("slurm:\n  isolation: none\n  {IMPATIENT}\n");
    let people = "users: { accounts: { alice: {} } }\npartitions: { lab: {} }";
    lab.config(hosts, &format!("{slurm}{people}\n{more}"));
}

/// `aws` is the inside of a `{ }`.
pub(crate) fn write_config(lab: &Lab, hosts: &[&str], aws: &str, more: &str) {
    let aws = format!("region: ap-northeast-1, ssh_allowed_cidrs: [203.0.113.0/24], {aws}");
    let budget = if more.contains("budget:") { "" } else { "budget: none" };
    lab_config(lab, hosts, &format!("backend: hybrid\naws: {{ {aws} }}\n{more}\n{budget}"));
}

/// `group` are further keys of the group `cloud`.
pub(crate) fn hybrid_config(lab: &Lab, hosts: &[&str], aws: &str, group: &str) {
    let group = format!("cloud: {{ instance_type: m5.large, max: 2, {group} }}");
    let aws = format!("prices: {{ m5.large: 3 }}, groups: {{ {group} }}, {aws}");
    write_config(lab, hosts, &aws, "budget: { monthly: 900 }");
}

fn edit_config(lab: &Lab, from: &str, to: &str) {
    lab.write("cluster.yaml", &lab.read("cluster.yaml").replace(from, to));
}

pub(crate) fn hosts<'a, const N: usize>(
    lab: &'a Lab,
    campus: &Campus,
    names: [&str; N],
) -> [Host<'a>; N] {
    let hosts = lab.hosts(names);
    hosts.iter().for_each(|host| campus.connect(host));
    hosts
}

fn submit(head: &Root, options: &str, script: &str) -> String {
    head.as_user(&format!("sbatch --parsable -o /dev/null {options} --wrap {}", quote(script)))
}

/// Runs a job until /var/tmp/finish is there on its node, and waits until it does.
fn start_cloud_job(cloud: &Cloud, head: &Root) -> String {
    let job = submit(head, "-p cloud -w cloud-1", LASTING);
    let node = cloud.host("cloud-1");
    wait_until("the job runs", || node.test("[ -e /var/tmp/began ]"));
    await_noted_as_ready(cloud, "cloud-1");
    job
}

fn has_link(host: &Root) -> bool {
    host.test(&format!("ping -c 1 -W 1 {GATEWAY}"))
}

/// What root on the controller gets from the gateway for `input`, when it asks for a shell.
fn order(head: &Root, input: &str) -> Value {
    let options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i /etc/ssh/ssh_host_ed25519_key";
    let reply =
        head.sh(&format!("echo {} | ssh {options} root@{GATEWAY} sh | tail -n 1", quote(input)));
    serde_json::from_str(&reply).unwrap()
}

#[track_caller]
fn assert_unlinked(host: &Root) {
    host.sh("set -x; [ ! -e /sys/class/net/cluster0 ]; [ ! -e /etc/cluster-link ]; [ ! -e /var/lib/cluster/cloud.json ]; [ -z \"$(ip route list root 10.188.0.0/16)\" ]");
}

fn a_lab_gains_a_cloud_and_loses_it(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [head, gpu1] = hosts(lab, &campus, ["head", "gpu1"]);
    lab_config(lab, &[HEAD, "gpu1"], "");
    lab.up();
    let in_lab = start_job(&head, &gpu1);

    hybrid_config(lab, &[HEAD, "gpu1"], "", "idle_timeout: 1h");
    cloud.run("cluster plan").succeeded().says("gateway: t3.small").says("route to 10.77.0.11/32");
    assert_eq!(cloud.mutations(), [""; 0]);
    cloud.cluster("up").succeeded();
    cloud.cluster("plan --check").succeeded();
    end_job(&head, &gpu1, &in_lab);

    // Only a job that asks goes there, and a launch changes nothing in the lab.
    cloud.take_calls();
    assert!(["head", "gpu1"].contains(&&*head.as_user("srun hostname")));
    assert!(["head", "gpu1"].contains(&&*head.as_user("srun -p cloud,lab hostname")));
    assert_eq!(launches(&cloud), []);
    gpu1.run_as_user("cd; srun -p cloud true")
        .exited(1)
        .says("working directory, /home/alice, is on no share")
        .says("add /home to `storage`");
    let before = gpu1.fingerprint();
    assert_eq!(gpu1.as_user("srun -p cloud sh -c 'echo $(hostname) $(id -un)'"), "cloud-1 alice");
    await_noted_as_ready(&cloud, "cloud-1");
    assert_eq!(gpu1.fingerprint(), before);
    cloud.cluster("plan --check").succeeded();
    cloud.cluster("doctor").succeeded();
    cloud.run("cluster status").succeeded().says("cloud-1").says("of $900.00");
    cloud.run("cluster exec --all -- hostname").succeeded().says("cloud-1").says("gpu1");
    cloud
        .run("cluster logs gateway --service steward")
        .succeeded()
        .says("creating instance m5.large of cloud-1");
    assert!(cloud.cluster("cost").succeeded().json()["cost"]["total"].as_f64().unwrap() > 0.0);

    // Neither side can do more than it must.
    let (gateway, node) = (cloud.host("gateway"), cloud.host("cloud-1"));
    assert!(!gateway.test("[ -e /etc/munge/munge.key ]") && !node.test("[ -e /etc/cluster-link ]"));
    let private_key = head.sh("cat /etc/cluster-link/key");
    assert!(
        !gateway.test(&format!(
            "grep -rqF {private_key} /etc /var/lib/cluster /var/lib/cloud /var/log"
        ))
    );
    lab.run(&format!("grep -rqF {private_key} .")).exited(1);
    assert!(node.test("timeout 5 bash -c '</dev/tcp/10.77.0.12/22'"));
    assert!(!node.test("timeout 2 bash -c '</dev/tcp/10.77.0.1/22'"));
    assert!(!gateway.test("ip route get 192.0.2.1 from 10.77.0.11 iif cluster0"));
    assert!(gateway.test("ip route get 10.188.0.9 from 10.77.0.11 iif cluster0"));
    assert_eq!(order(&head, "id")["Err"]["code"], "usage");
    let unlisted = order(&head, r#"{"launch":{"nodes":["cloud-3"],"jobs":[]}}"#);
    assert_eq!(unlisted["Err"]["code"], "access-denied");
    let gateways_id = text(&cloud.instance("gateway")["InstanceId"]);
    assert_eq!(
        order(&head, &json!({ "end": gateways_id }).to_string())["Err"]["code"],
        "access-denied"
    );
    head.run_as_user("srun -p cloud -w cloud-2 -t 365-0 true")
        .says("more than the budget has left");

    // With no credentials, the lab can be looked at and changed, and the cloud can't.
    let alone =
        |arguments| lab.run(&format!("AWS_EC2_METADATA_DISABLED=true cluster --json {arguments}"));
    alone("status").succeeded().says("cloud-left-out").says("cloud-1");
    hybrid_config(lab, &[HEAD, "gpu1, features: [fast]"], "", "idle_timeout: 1h");
    alone("up").succeeded().says("cloud-left-out");
    assert_eq!(head.as_user("srun -C fast hostname"), "gpu1");
    lab.run("mkdir elsewhere; cd elsewhere; cluster plan --check --hosts head").succeeded();
    hybrid_config(lab, &[HEAD, "gpu1, features: [fast]"], "", "idle_timeout: 2h");
    alone("up").exited(1).has_errors(&["credentials"]);
    alone("up --backend ssh --yes").exited(1).has_errors(&["credentials"]);
    alone("down --backend ssh --yes").exited(2).has_errors(&["refused-change"]);

    // Neither one host's `down` nor a wrong region takes the cloud for gone.
    cloud.cluster("down --hosts head --yes").exited(2).has_errors(&["refused-change"]);
    edit_config(lab, "ap-northeast-1", "us-east-1");
    for command in ["down --yes", "stop --yes"] {
        cloud.cluster(command).exited(2).has_errors(&["wrong-cloud"]);
    }
    edit_config(lab, "us-east-1", "ap-northeast-1");
    assert_eq!(head.as_user("srun -p cloud -w cloud-1 hostname"), "cloud-1");

    let running = submit(&head, "-p lab,cloud -w gpu1 --exclusive --no-requeue", LASTING);
    let waiting = submit(&head, "-p lab,cloud -w gpu1", "true");
    wait_until("the job runs", || gpu1.test("[ -e /var/tmp/began ]"));
    edit_config(lab, "backend: hybrid", "backend: ssh");
    cloud.cluster("up").exited(2).has_errors(&["confirmation-needed"]);
    cloud.cluster("up --yes").succeeded().says("with the ledger");
    assert_eq!(cloud.census(), "volume 1");
    [&head, &gpu1].into_iter().for_each(|host| assert_unlinked(host));
    gpu1.sh("touch /var/tmp/finish");
    [running, waiting].iter().for_each(|job| await_completion(&head, job));
    lab.assert_settled();
}

fn what_can_not_work_is_named(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [head, gpu1] = hosts(lab, &campus, ["head", "gpu1"]);
    let old = lab.host_running("old", Distro::Debian12);
    hybrid_config(lab, &["old, roles: [controller, compute]"], "", "");
    for command in ["plan", "up --yes"] {
        cloud.cluster(command).exited(2).has_errors(&["slurm-version"]);
    }
    drop(old);
    hybrid_config(lab, &[HEAD, "gpu1"], "network: 10.77.0.0/16", "");
    for command in ["plan", "up --yes"] {
        cloud.cluster(command).exited(2).says("network-overlap").says("network: 10.188.0.0/16");
    }
    assert_eq!(cloud.mutations(), [""; 0]);

    campus.block("udp dport 51820");
    lab_config(lab, &[HEAD, "gpu1"], "");
    lab.up();
    hybrid_config(lab, &[HEAD, "gpu1"], "", "");
    cloud.cluster("up --yes --rollback-on-failure").exited(1).has_errors(&["udp-blocked"]);
    assert_eq!(cloud.census(), "");
    lab.run("AWS_EC2_METADATA_DISABLED=true cluster up --backend ssh --yes").succeeded();
    cloud.take_calls();
    cloud.cluster("up --yes").exited(1).has_errors(&["udp-blocked"]).says("port: 443");
    assert_eq!(launches(&cloud), [None], "only the gateway");
    assert!(["head", "gpu1"].contains(&&*head.as_user("srun hostname")));

    // Longer ones are batches of small packets, which veth does not split.
    campus.block("udp dport 51820 drop; ip length 1401-1500");
    hybrid_config(lab, &[HEAD, "gpu1"], "gateway: { port: 443, mtu: 1420 }", "");
    cloud.cluster("up").exited(1).has_errors(&["large-packets-lost"]).says("mtu: 1280");
    cloud.cluster("doctor").exited(2).has_errors(&["large-packets-lost"]);
    hybrid_config(lab, &[HEAD], "gateway: { port: 443 }", "");
    cloud.cluster("up --yes").succeeded();
    assert_eq!(head.as_user("srun -p cloud head -c 5000000 /dev/zero | wc -c"), "5000000");
    assert_unlinked(&gpu1);
    assert_eq!(cloud.host("gateway").sh("wg show cluster0 allowed-ips | cut -f2"), "10.77.0.11/32");

    cloud.cluster("backup saved.tar.gz").succeeded();
    cloud.cluster("restore saved.tar.gz --yes").succeeded();
    assert!(head.as_user("srun -p cloud hostname").starts_with("cloud-"));

    // Another lab with the same name.
    let ([server], ours) = (lab.hosts(["server"]), lab.read("cluster.yaml"));
    hybrid_config(lab, &["server, roles: [controller, compute]"], "", "");
    for command in ["plan", "up --yes", "stop --yes", "down --yes"] {
        cloud.cluster(command).exited(2).has_errors(&["wrong-cloud"]).says("another lab");
    }
    lab.write("cluster.yaml", &ours);
    cloud.cluster("plan --check").succeeded();

    // The lab reaches its campus's directory, and the cloud does not.
    start_directory(lab, &server);
    lab.write("password", "s3cret #1;x");
    let uri = format!("ldap://{}", server.address);
    let login = "bind_dn: 'cn=reader,dc=uni', bind_password: { file: password }, ca: ca.pem";
    let users = format!("users: {{ directory: {{ uri: '{uri}', base: dc=uni, {login} }},");
    edit_config(lab, "users: {", &users);
    cloud.cluster("up --yes").says(&format!("the gateway can't connect to {uri}"));
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
    assert_unlinked(&head);
}

fn a_job_outlives_short_outages(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [head] = hosts(lab, &campus, ["head"]);
    hybrid_config(lab, &[HEAD], "", "");
    cloud.cluster("up --yes").succeeded();
    let job = start_cloud_job(&cloud, &head);
    let await_link = || wait_until("the link is back", || has_link(&head));

    campus.block("meta l4proto udp");
    let began = std::time::Instant::now();
    wait_until("`status` has named the link, and a minute has passed", || {
        head.test("grep 'link to the cloud is down' /run/cluster-spending.json")
            && began.elapsed().as_secs() >= 60
    });
    cloud.cluster("status").succeeded().says("link-down");
    let second = submit(&head, "-p cloud -w cloud-2", "true");
    wait_until("its node is taken out of service", || {
        head.sh("sinfo -R -o %100E").contains("the link to the cloud is down")
    });
    campus.unblock();
    await_link();
    wait_until("the second job has run", || {
        head.sh(&format!("scontrol show job {second}")).contains("JobState=COMPLETED")
    });

    // As when an `up` that lifts the budget has reached the gateway, and not yet the lab.
    let copy = "/etc/cluster-link/gateway.json";
    let whole = cloud.host("gateway").sh(&format!("cat {copy}"));
    let mut lifted: Value = serde_json::from_str(&whole).unwrap();
    lifted["config"].as_object_mut().unwrap().remove("budget").unwrap();
    cloud.host("gateway").write(copy, &lifted.to_string());
    head.sh("systemctl start cluster-tend; systemctl start cluster-tend");
    cloud.host("gateway").write(copy, &whole);

    campus.move_address();
    await_link();
    campus.remove_nat();
    wait_until("the gateway sees the host's own address", || {
        cloud.host("gateway").test("wg show cluster0 endpoints | grep -F 10.77.0.11:")
            && has_link(&head)
    });
    let gateway = json!({ "InstanceIds": [cloud.instance("gateway")["InstanceId"]] });
    cloud.aws("ec2", "stop_instances", gateway.clone());
    cloud.aws("ec2", "start_instances", gateway);
    await_link();
    cloud.host("cloud-1").sh("touch /var/tmp/finish");
    await_completion(&head, &job);

    let in_lab = start_job(&head, &head);
    cloud.run("cluster stop").succeeded().says("The cloud of `lab` is stopped");
    assert_eq!(
        (awake(&cloud).len(), &cloud.instance("gateway")["State"]["Name"]),
        (0, &json!("stopped"))
    );
    cloud.cluster("start").succeeded();
    end_job(&head, &head, &in_lab);
    let after = submit(&head, "-p cloud", "true");
    wait_until("a job has run there again", || {
        head.sh(&format!("scontrol show job {after}")).contains("JobState=COMPLETED")
    });
}

fn billing_ends_in_long_outages(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [head] = hosts(lab, &campus, ["head"]);
    hybrid_config(lab, &[HEAD], "", "orphan_timeout: 30s");
    cloud.cluster("up --yes").succeeded();
    let job = start_cloud_job(&cloud, &head);
    let await_no_node = || wait_until("no node is billed", || awake(&cloud).is_empty());
    let await_run = || {
        wait_until("the job runs again", || {
            cloud.try_host("cloud-1").is_some_and(|node| node.test("[ -s /var/tmp/began ]"))
        });
        await_noted_as_ready(&cloud, "cloud-1");
    };
    let total = || cloud.cluster("cost").succeeded().json()["cost"]["total"].as_f64().unwrap();

    // The node ends itself, and only then is its job requeued.
    campus.block("meta l4proto udp");
    await_no_node();
    assert_eq!(
        head.sh(&format!("squeue -h -j {job} -o %T; sinfo -h -n head -p lab -o %T")),
        "RUNNING\nidle"
    );
    campus.unblock();
    await_run();
    assert_eq!(cloud.host("cloud-1").sh("cat /var/tmp/began"), "1");

    // The gateway ends a node that does not end itself.
    cloud.host("cloud-1").sh("systemctl kill --signal=STOP cluster-watchdog");
    // Slurm saves its state only every few seconds.
    head.sh("systemctl restart slurmctld");
    head.cut_power();
    await_no_node();
    cloud.host("gateway").sh("grep 'since the lab has fallen silent' /var/log/cluster-steward.log");
    head.power_on();
    await_run();

    // The ledger outlives the gateway.
    let (spent, address) = (total(), cloud.instance("gateway")["PublicIpAddress"].take());
    cloud.aws(
        "ec2",
        "terminate_instances",
        json!({ "InstanceIds": [cloud.instance("gateway")["InstanceId"]] }),
    );
    await_no_node();
    cloud.cluster("up").succeeded();
    assert_eq!(cloud.instance("gateway")["PublicIpAddress"], address);
    assert!(spent > 0.0 && total() >= spent);
    await_run();
    cloud.host("cloud-1").sh("touch /var/tmp/finish");
    wait_until("the job is complete", || {
        head.sh(&format!("scontrol show job {job}")).contains("JobState=COMPLETED")
    });
}

fn kills_leave_one_gateway(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [head] = hosts(lab, &campus, ["head"]);
    lab_config(lab, &[HEAD], "");
    lab.up();

    // What a run has made before the record knows of a cloud is removed too.
    hybrid_config(lab, &[HEAD], "", "");
    assert!(cloud.cluster_killed_at(8, "up --yes").is_none());
    cloud.cluster("up --backend ssh --yes").succeeded();
    assert!(["", "volume 1"].contains(&&*cloud.census()), "{}", cloud.census());

    // An image takes several calls in one run, so later runs get further.
    let mut runs =
        (0..120).map(|kills| (kills, cloud.cluster_killed_at(1 + kills.max(20) - 20, "up --yes")));
    let (kills, last) = runs.find_map(|(kills, output)| Some((kills, output?))).unwrap();
    last.succeeded();
    assert!(kills > 15, "{kills}");
    assert!(
        cloud.census().contains("address 1, ") && cloud.census().contains("instance 1, "),
        "{}",
        cloud.census()
    );
    cloud.cluster("plan --check").succeeded();

    // The steward dies at each end, after each of a launch's three calls and before its reply.
    let gateway = cloud.host("gateway");
    for (call, machine) in (1..=3).flat_map(|call| [(call, &*gateway), (call, &*head)]) {
        let job = submit(&head, "-p cloud -w cloud-1 --hold", "true");
        cloud.at_mutation(
            call,
            || drop(head.sh(&format!("scontrol release {job}"))),
            || drop(machine.sh("pkill -9 -f 'cluster steward'")),
        );
        await_job(&head, &job, "COMPLETED");
        await_noted_as_ready(&cloud, "cloud-1");
        let [instance] = awake(&cloud).try_into().unwrap();
        wait_until("the ledger has it, and nothing else", || {
            let ledger = gateway.sh("cat /var/lib/cluster/spending/ledger.json");
            let ledger: Value = serde_json::from_str(&ledger).unwrap();
            let counted = ledger["machines"].as_array().unwrap().iter();
            counted.map(|it| &it["period"]["id"]).eq([&instance["InstanceId"]])
        });
        head.sh("scontrol update NodeName=cloud-1 State=POWER_DOWN");
        await_none_awake(&cloud, &head);
    }
}

fn a_student_works_on_a_cloud_gpu(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let campus = Campus::new(lab);
    let [_head, login] = hosts(lab, &campus, ["head", "login"]);
    campus.dial_from(&login, "10.77.0.112");
    let group = "groups: { cloud: { instance_type: g4dn.xlarge, max: 1, idle_timeout: 1h } }";
    write_config(
        lab,
        &[HEAD, "login, roles: [login]"],
        group,
        "budget: { monthly: 900 }\nstorage: { /shared: {} }",
    );
    lab.make_key("bob");
    edit_config(
        lab,
        "accounts: { alice: {} }",
        "directory: ldap, accounts: { bob: { ssh_keys: bob.pub, groups: vision } }",
    );
    cloud.run("cluster plan").succeeded().says("send to the lab costs $0.1100");
    cloud.cluster("up --yes").succeeded();

    let terminal = Terminal::run(
        lab,
        &format!("{} -t -i bob bob@login srun -p cloud --gres=gpu:1 --pty bash", Lab::SSH),
    );
    terminal.wait_for("bob@cloud-1");
    terminal.type_line("echo $(id -Gn) on card$CUDA_VISIBLE_DEVICES; grep -c bob /etc/passwd");
    terminal.wait_for_all(&["bob vision on card0\n0"]);
    let server = WebServer::start(lab, cloud.command("exec cluster web --no-open"));
    let browser = Browser::start(lab);
    browser.open(&server.url);
    browser.wait_for(&["cloud-1", "bob"]);
    terminal.type_line("exit 0");
    terminal.wait_for("status 0");

    lab.append(
        ".ssh/config",
        "Host laptop\n  HostName 10.77.0.12\n  User bob\n  IdentityFile ~/bob\n",
    );
    let shell = "mkdir elsewhere; cd elsewhere; cluster shell --hosts laptop --partition cloud";
    let sent = lab.run(&format!("{shell} -- 'hostname >&2; head -c 100M /dev/zero' | wc -c"));
    assert_eq!(sent.says("cloud-1").stdout, (100 << 20).to_string());
    wait_until("that traffic is counted", || {
        let rows = cloud.cluster("cost").succeeded().json()["cost"]["rows"].take();
        let traffic = rows.as_array().unwrap().iter().find(|it| it["kind"] == "traffic");
        (0.0107..0.014).contains(&traffic.unwrap()["usd"].as_f64().unwrap())
    });
    browser.click("Cost");
    browser.wait_for(&["bob", "Network traffic"]);
    cloud.cluster("doctor").succeeded();
}

/// The lab's host, the gateway and the node are VMs, so NFS and WireGuard are the kernel's.
fn a_share_crosses_the_link(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Vms);
    let campus = Campus::new(lab);
    let [head] = lab.vms(["head"]);
    campus.connect(&head);
    let group = "groups: { cloud: { instance_type: t3.micro, max: 1, idle_timeout: 30s, orphan_timeout: 90s } }";
    write_config(lab, &[HEAD], group, "storage: { /shared: {} }\nbudget: { monthly: 900 }");
    edit_config(lab, "/dev/null", "stripped");
    lab.run("strip -o stripped \"$(command -v cluster)\"").succeeded();
    // No image can be made of a VM.
    let full = json!({ "action": "ec2:RunInstances", "code": "InsufficientInstanceCapacity", "status": 500, "containing": "cloud-0" });
    cloud.faults(json!({ "errors": [full] }));
    cloud.cluster("up --yes").succeeded();
    for end in [&*head, &cloud.host("gateway")] {
        end.sh("ip -d link show cluster0 | grep -w wireguard");
    }

    // The path carries 1400 bytes, and says nothing of what it drops.
    campus.block("ip length > 1400");
    let script = "head -c 8M /dev/urandom | tee /shared/large | sha256sum >/shared/sum
        until [ -e /shared/finish ]; do echo ${SLURM_RESTART_COUNT:-0} >>/shared/runs; sleep 1; done; echo done >>/shared/ends";
    let job = submit(&head, "-p cloud -D /shared", script);
    cloud.host("cloud-1");
    wait_until("the job has written", || head.test("[ -s /shared/runs ]"));
    assert_eq!(head.sh("sha256sum </shared/large"), head.sh("cat /shared/sum"));
    assert_eq!(head.sh("stat -c %U:%s /shared/large"), format!("alice:{}", 8 << 20));
    await_noted_as_ready(&cloud, "cloud-1");

    // The node ends though its share hangs. The link comes back with no NAT.
    campus.block("meta l4proto udp");
    wait_until("no node is billed", || awake(&cloud).is_empty());
    cloud.cluster("status").says("link-down");
    assert_eq!(head.as_user("srun hostname"), "head");
    campus.remove_nat();
    wait_until("it is launched again", || !awake(&cloud).is_empty());
    cloud.host("cloud-1");
    wait_until("the job runs again", || head.test("grep -x 1 /shared/runs"));
    cloud.host("gateway").sh("wg show cluster0 endpoints | grep -F 10.77.0.11:");
    head.sh("touch /shared/finish");
    await_job(&head, &job, "COMPLETED");
    assert_eq!(head.sh("uniq /shared/runs; cat /shared/ends"), "0\n1\ndone");
    wait_until("the idle node has ended", || awake(&cloud).is_empty());
}
