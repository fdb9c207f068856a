//! `cost`, and a budget that is kept.

use serde_json::{Value, json};

use super::{
    HEAD,
    account::{config, text},
    elastic::{
        self, await_job, await_none_awake, await_noted_as_ready, awake, launches, state,
        write_config,
    },
    hybrid,
};
use crate::bed::{
    Browser, Campus, Cloud, Host, Instance, Lab, Machines, Root, WebServer, wait_until,
};

scenarios![
    Cloud jobs_wait_for_money,
    Api the_month_follows_a_move,
    Api a_block_is_paid_for_already,
    Slow a_wait_ends_with_its_reason,
    Slow the_rows_add_up,
    Slow nodes_end_at_the_limit_and_by_their_lease,
    Slow nothing_resets_the_month,
    Slow hybrid_jobs_wait_for_money,
    Slow hybrid_nodes_end_at_the_limit_and_by_their_lease,
    Slow hybrid_nothing_resets_the_month,
];

/// A node costs a dollar a second, and nothing else costs anything.
const PRICES: &str =
    "prices: { m5.large: 3600, m7i-flex.large: 0, gp3: 0, snapshot: 0, ipv4: 0, traffic: 0 }";
const LASTING: &str = "until [ -e /var/tmp/finish ]; do sleep 0.1; done";
const LEDGER: &str = "/var/lib/cluster/spending/ledger.json";

/// A cluster in the cloud alone, or a hybrid one. Its elastic group is `job`.
struct Metered<'a> {
    lab: &'a Lab,
    head: Option<Host<'a>>,
    cloud: Cloud<'a>,
}

impl<'a> Metered<'a> {
    fn in_cloud(lab: &'a Lab) -> Self {
        Self { lab, head: None, cloud: Cloud::start(lab, Machines::Containers) }
    }

    fn hybrid(lab: &'a Lab) -> Self {
        let cloud = Cloud::start(lab, Machines::Containers);
        let [head] = hybrid::hosts(lab, &Campus::new(lab), ["head"]);
        Self { lab, head: Some(head), cloud }
    }

    /// No budget here covers the four hours of an image.
    fn config(&self, group: &str, dollars: Option<u32>) {
        let budget = dollars.map(|it| format!("budget: {{ monthly: {it} }}")).unwrap_or_default();
        if self.head.is_none() {
            write_config(self.lab, &[PRICES], group, &budget);
            return self.edit("[m7i-flex.large, m5.large]", "m5.large");
        }
        let usual = if group.contains("orphan_timeout") { "" } else { "orphan_timeout: 1h, " };
        let aws = format!(
            "{PRICES}, gateway: {{ instance_type: m7i-flex.large }}, groups: {{ job: {{ instance_type: m5.large, {usual}{group} }} }}"
        );
        hybrid::write_config(self.lab, &[HEAD], &aws, &budget);
    }

    fn edit(&self, from: &str, to: &str) {
        self.lab.write("cluster.yaml", &self.lab.read("cluster.yaml").replace(from, to));
    }

    /// The machine that has the ledger.
    fn keeper(&self) -> Instance {
        self.cloud.host(if self.head.is_some() { "gateway" } else { "controller" })
    }

    fn controller<'b>(&'b self, keeper: &'b Instance) -> &'b Root {
        self.head.as_deref().unwrap_or(keeper)
    }
}

fn submit(controller: &Root, options: &str, script: &str) -> String {
    elastic::submit(controller, &format!("-p job {options}"), script)
}

/// As the timer would, but now. The first start may only join a pass that began earlier.
fn meter(controller: &Root) {
    controller.run(
        "for _ in 1 2; do systemctl reset-failed cluster-tend; systemctl start cluster-tend; done",
    );
}

fn cost(cloud: &Cloud, arguments: &str) -> Value {
    let cost = cloud.cluster(&format!("cost {arguments}")).succeeded().json()["cost"].take();
    let micros = |usd: &Value| (usd.as_f64().unwrap() * 1e6).round() as i64;
    assert_eq!(
        cost["rows"].as_array().unwrap().iter().map(|it| micros(&it["usd"])).sum::<i64>(),
        micros(&cost["total"]),
        "{cost}"
    );
    cost
}

fn row(cost: &Value, name: &str) -> f64 {
    let found = cost["rows"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.unwrap_or_else(|| panic!("no row {name} in {cost}"))["usd"].as_f64().unwrap()
}

/// By the cloud's own count. The first instance is the controller or the gateway.
fn billed_dollars(cloud: &Cloud) -> f64 {
    cloud.billed_seconds()[1..].iter().map(|(_, seconds)| seconds).sum()
}

fn held(controller: &Root) -> usize {
    controller
        .as_user("squeue -h -r -t PD -O admin_comment:")
        .lines()
        .filter(|it| it.starts_with("budget: it could cost") && it.contains("its start is put off"))
        .count()
}

fn jobs_wait_for_money(lab: &Lab) {
    wait_for_money(&Metered::in_cloud(lab));
}

fn hybrid_jobs_wait_for_money(lab: &Lab) {
    wait_for_money(&Metered::hybrid(lab));
}

/// With a node for each, until `idle_timeout: 2s` has passed, a job of 90 minutes reserves $6,302, and a short one $2,520.
fn wait_for_money(cluster: &Metered) {
    let cloud = &cluster.cloud;
    let group = "max: 4, idle_timeout: 2s";
    cluster.config(group, Some(15_200));
    cloud
        .run("cluster up --yes")
        .succeeded()
        .says("no new image")
        .says("leaves $15200.00 for jobs");
    let keeper = cluster.keeper();
    let controller = cluster.controller(&keeper);
    cloud.faults(json!({ "drop_replies": true }));
    controller.sh("scontrol update PartitionName=job State=DOWN");
    let first: Vec<_> =
        (0..4).map(|_| submit(controller, "--exclusive -t 90 --no-requeue", LASTING)).collect();
    submit(controller, "--exclusive -t 90 --array 1-16", "true");
    controller.sh("scontrol update PartitionName=job State=UP");
    first[..2].iter().for_each(|job| drop(await_job(controller, job, "RUNNING")));
    meter(controller);
    assert_eq!((held(controller), awake(cloud).len()), (18, 2));
    await_job(controller, &first[2], "PENDING");
    assert!(controller.sh(&format!("scontrol show job {}", first[2])).contains("Requeue=0"));
    cloud
        .run("cluster status")
        .succeeded()
        .says("it could cost $6302.00")
        .says("18 jobs wait for money")
        .says("of $15200.00");
    cloud
        .run("cluster metrics")
        .succeeded()
        .says("cluster_budget_waiting_jobs 18")
        .says("cluster_meter_up 1");
    controller.sh("grep 'the budget holds jobs back' /run/cluster-spending-alert");
    controller
        .run_as_user("srun -p job --exclusive -t 600 true")
        .says("more than the budget has left");
    if cluster.head.is_some() {
        assert_eq!(controller.as_user("srun hostname"), "head");
    }

    await_job(controller, &submit(controller, "--exclusive -t 1", "true"), "COMPLETED");
    controller.sh(&format!("scancel {} {}", first[3], first[3].parse::<u32>().unwrap() + 1));
    cloud.faults(json!({}));
    cluster.config(group, Some(19_000));
    for command in ["plan", "up"] {
        cloud.cluster(command).succeeded().says("budget, from $15200.00 to $19000.00 a month");
    }
    wait_until("the job is freed", || {
        meter(controller);
        held(controller) == 0
    });
    await_job(controller, &first[2], "RUNNING");

    // A lower budget ends jobs, and so is asked about.
    cluster.config(group, Some(600));
    cloud.cluster("up").exited(2).has_errors(&["confirmation-needed"]);
    cloud.cluster("up --yes").succeeded();
    await_none_awake(cloud, controller);
    meter(controller);
    let (cost, billed) = (cost(cloud, ""), billed_dollars(cloud));
    let total = cost["total"].as_f64().unwrap();
    assert!(
        cloud.billed_seconds().len() == 5 && (billed - 5.0..billed + 120.0).contains(&total),
        "{billed} {cost}"
    );
    assert!(row(&cost, "alice") > 0.0 && row(&cost, "boot") > 0.0, "{cost}");
    cluster.config(group, None);
    cloud.cluster("plan").succeeded().says("lifts the budget of $600.00 a month");
}

/// One field of a job, as `squeue` has it.
fn field(controller: &Root, job: &str, name: &str) -> String {
    controller.sh(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {job} -O {name}:"))
}

/// A node of `job` costs a dollar a second, and one of `cheap` next to nothing.
fn a_wait_ends_with_its_reason(lab: &Lab) {
    let cluster = Metered::hybrid(lab);
    let (cloud, head) = (&cluster.cloud, cluster.head.as_deref().unwrap());
    let configure = |dollars| {
        let group = "max: 2, idle_timeout: 2s, partitions: [job, any], features: [big]";
        cluster.config(group, Some(dollars));
        cluster.edit(
            "groups: {",
            "groups: { cheap: { instance_type: m7i-flex.large, max: 1, idle_timeout: 2s, partitions: [cheap, any] },",
        );
        cluster.edit("m7i-flex.large: 0", "m7i-flex.large: 1");
    };
    configure(9000);
    cloud.cluster("up --yes").succeeded();
    let of = |job: &str, name| field(head, job, name);
    let now = || head.sh("date +%s").parse::<u64>().unwrap();
    let begin = |job: &str| of(job, "EligibleTime").parse().unwrap_or(0);
    let is_deferred = |job: &str| begin(job) > now() + 9 * 365 * 86_400;
    let is_free = |job: &str| !is_deferred(job) && !of(job, "admin_comment").contains("budget");
    let close =
        "for it in $(sinfo -h -o %R); do scontrol update PartitionName=$it State=DOWN; done";
    head.sh(close);
    let lab_partition = head.sh("sinfo -h -n head -o %R | head -n 1");

    // The oldest would fit, and never starts.
    let cancelled = submit(head, "--hold", "true");
    let never = submit(head, &format!("-t 90 -d afterok:{cancelled}"), "true");
    head.sh(&format!("scancel {cancelled}"));
    let [shortened, admins, owners] = [(); 3].map(|()| submit(head, "-t 600", "true"));
    let tomorrow = now() + 86_400;
    let later = submit(head, &format!("-t 600 --begin uts{tomorrow}"), "true");
    let array = submit(head, "-t 600 --array 1-9:2%2", "true");
    let both = submit(head, &format!("-t 600 -p job,cheap,{lab_partition} -x job-2"), "true");
    let named = submit(head, &format!("-t 600 -p job,{lab_partition} -w job-1"), "true");
    meter(head);
    assert!(is_free(&never) && !is_deferred(&both));
    assert!(
        [&shortened, &admins, &owners, &later, &array, &named].iter().all(|it| is_deferred(it))
    );
    assert_eq!(of(&both, "ExcNodes"), "job-[1-2]");
    head.sh(&format!("scontrol hold {admins}"));
    head.as_user(&format!("scontrol hold {owners}"));
    let status = cloud.run("cluster status").succeeded().says("11 jobs wait for money");
    status.says("an admin has put it on hold; also budget: it could cost");
    let jobs = cloud.cluster("status").succeeded().json()["jobs"].take();
    assert!(jobs.as_array().unwrap().iter().all(|it| it["starts_in_seconds"].is_null()), "{jobs}");

    for (minutes, price) in [(300, "$18902.00"), (90, "")] {
        head.as_user(&format!("scontrol update JobId={shortened} TimeLimit={minutes}"));
        meter(head);
        assert!(of(&shortened, "admin_comment").contains(price));
    }
    assert!(is_free(&shortened));
    head.sh(&format!("scancel {shortened}"));

    // Slurm itself holds a job that fits none of the nodes that are left to it.
    let picky = submit(head, "-t 600 -p any -C big", "true");
    meter(head);
    head.sh("scontrol update PartitionName=any State=UP");
    wait_until("Slurm has tried it", || of(&picky, "Reason") == "BadConstraints");
    meter(head);

    // As release 0.2.0 left them.
    let note = "budget: it could cost $1.00 on `job`, more than is left this month; a shorter --time may fit";
    let old = submit(head, "-t 600 --hold", "true");
    let old_off = submit(head, &format!("-t 600 --hold -p job,{lab_partition}"), "true");
    head.sh(&format!(
        "scontrol hold {old}; scontrol update JobId={old} 'AdminComment={note}'
        scontrol update JobId={old_off} 'ExcNodeList=cheap-1,job-[1-2]' 'AdminComment={note}; until then it can run only on nodes that are always on'"
    ));
    assert_eq!(of(&old, "Reason"), "JobHeldAdmin");
    meter(head);
    assert!(is_deferred(&old) && of(&old, "PriorityLong") != "0");
    assert_eq!([of(&old_off, "ExcNodes"), of(&old_off, "Reason")], ["job-[1-2]", "JobHeldUser"]);

    let assert_holds_stay = || {
        assert_eq!([&admins, &owners].map(|it| of(it, "Reason")), ["JobHeldAdmin", "JobHeldUser"]);
        assert_eq!(begin(&later), tomorrow);
    };
    let all = [&admins, &owners, &later, &array, &both, &named, &old, &old_off];
    // So that nothing is launched for them.
    head.sh(&format!("scontrol hold {array},{both},{named},{old}"));
    configure(900_000);
    cloud.cluster("up --yes --assume-spent 890000").succeeded();
    cluster.edit("monthly: 900000", "monthly: 9000000");
    cloud.cluster("up --yes").succeeded();
    meter(head);
    assert!(all.iter().all(|it| is_free(it)));
    assert_eq!([&both, &old_off].map(|it| of(it, "ExcNodes")), ["job-2", ""]);
    assert_holds_stay();
    await_job(head, &picky, "COMPLETED");

    // The cloud goes while jobs wait for money.
    configure(900_000);
    cloud.cluster("up --yes").succeeded();
    head.sh(close);
    let plain = submit(head, "-t 600", "true");
    let kept_off =
        submit(head, &format!("-t 600 -p job,{lab_partition} -x job-2 -b now+1day"), "true");
    meter(head);
    assert!(is_deferred(&plain) && is_deferred(&later) && !is_free(&kept_off));
    cluster.edit("backend: hybrid", "backend: ssh");
    cloud.cluster("up --yes").succeeded().says("still billed").says("aws ec2 delete-volume");
    assert!(all.into_iter().chain([&plain, &kept_off]).all(|it| is_free(it)));
    assert_holds_stay();

    // The ledger's volume goes with the lab's data, and the month's sum outlives both.
    assert_eq!(cloud.census(), "volume 1");
    cloud.cluster("down --delete-data").exited(2).says("with the ledger");
    cloud.cluster("down --delete-data --yes").succeeded().says("spent.json");
    assert_eq!(cloud.census(), "");
    configure(9000);
    cloud.cluster("up --yes").exited(2).has_errors(&["over-budget"]).says("as noted in head");
    configure(900_000);
    cloud.cluster("up --yes").succeeded();
    assert!(cost(cloud, "")["total"].as_f64() > Some(890_000.0));
    cluster.edit("backend: hybrid", "backend: ssh");
    cloud.cluster("up --yes").succeeded();
    lab.run("AWS_EC2_METADATA_DISABLED=true cluster down --delete-data --yes")
        .succeeded()
        .says("may still be billed")
        .says("aws ec2 delete-volume --region ap-northeast-1");
}

fn the_month_follows_a_move(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    let this_month = lab.run("date -u +%Y-%m").stdout.trim().to_owned();
    let leave = |zone: &str, name: &str, spent: &str| {
        let tags = [("name", name), ("share", "/var/lib/cluster-data"), ("spent", spent)];
        let tags = tags.map(|(key, it)| json!({ "Key": format!("cluster:{key}"), "Value": it }));
        let tags = json!([{ "ResourceType": "volume", "Tags": tags }]);
        let volume = json!({ "AvailabilityZone": zone, "Size": 1, "TagSpecifications": tags });
        cloud.aws("ec2", "create_volume", volume);
    };
    config(lab, &[], "job: { instance_type: m5.large, max: 1 }", "budget: { monthly: 500 }");
    leave("us-east-1a", "work", "2020-01 900000000");
    leave("us-east-1a", "other", &format!("{this_month} 900000000"));
    assert!(!cloud.cluster("plan").succeeded().stdout.contains("earlier this month"));
    leave("eu-west-1a", "work", &format!("{this_month} 499990000"));
    let refused = cloud.cluster("up --yes").exited(2).has_errors(&["over-budget"]);
    refused.says("$499.99").says("as noted in eu-west-1");
    assert_eq!(cloud.mutations(), [""; 0]);

    let denied =
        json!({ "action": "ec2:DescribeRegions", "code": "UnauthorizedOperation", "status": 403 });
    cloud.faults(json!({ "errors": [denied] }));
    cloud.cluster("plan").succeeded().says("can't be asked").says("--assume-spent");
}

fn a_block_is_paid_for_already(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    let block = json!({ "ReservationType": "capacity-block", "StartDate": -600, "EndDate": 7200 });
    let block = super::capacity::reserve(&cloud, block);
    let group =
        format!("job: {{ instance_type: m5.large, max: 1, capacity_reservation: {block} }}");
    config(lab, &[PRICES], &group, "budget: { monthly: 5 }");
    let plan = cloud.run("cluster plan").succeeded().says("image for its elastic nodes");
    assert!(!plan.stdout.contains("$3600"), "{}", plan.stdout);
}

/// With no budget, and at the prices of the list.
fn the_rows_add_up(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    lab.write("hook.sh", "#!/bin/sh\n[ $CLUSTER_NODE != job-2 ]\n");
    write_config(
        lab,
        &[],
        "max: 2, spot: true, idle_timeout: 1h",
        // A node has one core.
        "partitions: { job: { settings: { OverSubscribe: 'FORCE:2' } } }
hooks: { on_node_configured: [{ script: hook.sh, roles: [compute] }] }",
    );
    lab.write(
        "cluster.yaml",
        &lab.read("cluster.yaml")
            .replace("{ uid: 2001 }", "{ uid: 2001 }, bob: {}")
            .replace("[m7i-flex.large, m5.large]", "m5.large"),
    );
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    let alices = submit(&controller, "-w job-1 --mem 100M", LASTING);
    let bobs = controller.sh(&format!("cd /; runuser -u bob -- sbatch --parsable -o /dev/null -w job-1 --mem 100M --wrap '{LASTING}'"));
    for restarts in 0..2 {
        wait_until("both run", || controller.sh("squeue -h -t R").lines().count() == 2);
        meter(&controller);
        if restarts == 0 {
            cloud.move_clock(100);
            meter(&controller);
            controller.sh(&format!("scontrol requeue {bobs}"));
            wait_until("it is requeued", || controller.sh("squeue -h -t R").lines().count() == 1);
        }
    }
    controller.sh("scontrol update NodeName=job-2 State=POWER_UP");
    wait_until("its set-up has failed", || {
        controller.test("grep 'job-2: its instance is ended' /var/log/cluster-steward.log")
    });
    meter(&controller);
    let [people, jobs, groups] =
        ["user", "job", "group"].map(|by| cost(&cloud, &format!("--by {by}")));
    assert!(
        ["alice", "bob", "boot", "standing"].iter().all(|name| row(&people, name) > 0.0),
        "{people}"
    );
    assert!(row(&jobs, &alices) > 0.0 && row(&jobs, &bobs) > 0.0 && row(&groups, "job") > 0.0);
    let rates = controller.sh(&format!("cat {LEDGER}"));
    assert!(
        rates.contains(r#""hourly": 36250"#),
        "a quarter of the list price, and an address: {rates}"
    );
    cloud
        .run("cluster cost")
        .succeeded()
        .says("(boots and images)")
        .says("estimate at the list prices");
    cloud.run("cluster cost --month 2020-01").exited(2).says("nothing for 2020-01");

    let server = WebServer::start(lab, cloud.command("exec cluster web --no-open"));
    let browser = Browser::start(lab);
    browser.open(&server.url);
    browser.wait_for(&["Cost"]);
    browser.click("Cost");
    browser.wait_for(&["so far", "alice", "Boots and images", "estimate at list prices"]);
}

fn nodes_end_at_the_limit_and_by_their_lease(lab: &Lab) {
    end_at_the_limit(&Metered::in_cloud(lab));
}

fn hybrid_nodes_end_at_the_limit_and_by_their_lease(lab: &Lab) {
    end_at_the_limit(&Metered::hybrid(lab));
}

fn end_at_the_limit(cluster: &Metered) {
    let cloud = &cluster.cloud;
    // Slurm's own silence would end a node only after an hour.
    cluster.config("max: 1, idle_timeout: 1h", Some(9000));
    cloud.cluster("up --yes").succeeded();
    let keeper = cluster.keeper();
    let controller = cluster.controller(&keeper);
    let job = submit(controller, "", LASTING);
    let await_lease = || {
        await_job(controller, &job, "RUNNING");
        await_noted_as_ready(cloud, "job-1");
        meter(controller);
        cloud.host("job-1").sh("cat /run/cluster-lease");
    };
    let pass = |seconds| {
        cloud.move_clock(seconds);
        meter(controller);
    };
    await_lease();
    pass(3000);
    assert!(state(controller, "job-1").contains("budget: too little is left"));
    controller.sh("systemctl stop slurmctld");
    pass(3000);
    pass(8680 - billed_dollars(cloud) as i64);
    wait_until("the node is ended", || awake(cloud).is_empty());
    assert!((8600.0..9000.0).contains(&billed_dollars(cloud)), "{}", billed_dollars(cloud));
    controller.sh("systemctl start slurmctld");
    wait_until("the job waits for money", || {
        meter(controller);
        held(controller) == 1
    });
    cloud.cluster("doctor").says("budget-low");

    // The next month frees it, and has a sum of its own.
    let month = text(&cost(cloud, "")["month"]);
    cluster.config("max: 1, idle_timeout: 1h, orphan_timeout: 1m", Some(9000));
    cloud.cluster("up").succeeded();
    pass(31 * 86_400);
    await_lease();
    assert!(cost(cloud, "")["total"].as_f64() < Some(600.0));
    assert!(cost(cloud, &format!("--month {month}"))["total"].as_f64() > Some(8600.0));

    // The role is revoked, and slurmctld goes on answering.
    let denied =
        |action| json!({ "action": action, "code": "UnauthorizedOperation", "status": 403 });
    cloud.faults(
        json!({ "errors": [denied("ec2:DescribeInstances"), denied("ec2:TerminateInstances")] }),
    );
    wait_until("the node has ended itself", || awake(cloud).is_empty());
    controller.sh("scontrol ping");
    wait_until("there is word for the admins", || {
        controller.test("grep 'not being counted.*not allowed' /run/cluster-spending-alert")
    });
}

fn nothing_resets_the_month(lab: &Lab) {
    keep_the_month(&Metered::in_cloud(lab));
}

fn hybrid_nothing_resets_the_month(lab: &Lab) {
    keep_the_month(&Metered::hybrid(lab));
}

fn keep_the_month(cluster: &Metered) {
    let cloud = &cluster.cloud;
    let group = "max: 1, idle_timeout: 2s";
    cluster.config(group, Some(9000));
    cloud.cluster("up --yes").succeeded();
    cloud.cluster("backup old.tar.gz").succeeded();
    let total = || cost(cloud, "")["total"].as_f64().unwrap();
    let keeper = cluster.keeper();
    let controller = cluster.controller(&keeper);
    await_job(controller, &submit(controller, "-t 1", "true"), "COMPLETED");
    await_none_awake(cloud, controller);
    meter(controller);
    let spent = total();
    assert!(spent >= 60.0);
    cloud.cluster("restore old.tar.gz --yes").succeeded();
    assert_eq!(total(), spent);

    let stops_launches = |why: &str| {
        wait_until("the node is off", || state(controller, "job-1").starts_with("idle~"));
        cloud.take_calls();
        controller.sh("scontrol update NodeName=job-1 State=POWER_UP");
        wait_until("the launch is refused", || state(controller, "job-1").contains(why));
        meter(controller);
        cloud.cluster("status").says("meter-failed").says(why);
        assert_eq!(launches(cloud), []);
    };
    keeper.sh(&format!("flock /run/cluster/ledger.lock truncate -s 99 {LEDGER}"));
    stops_launches("is damaged");
    cloud.cluster("doctor").exited(2).has_errors(&["meter-failed"]);
    keeper.sh(&format!("rm {LEDGER}"));
    cloud.cluster("up").succeeded().says("is missing").says("--assume-spent");
    stops_launches("is missing");
    cloud.cluster("up --assume-spent 8000").succeeded();
    assert!(total() >= 8000.0);
    let full = "cd /var/lib/cluster; cp -a spending /tmp; mount -t tmpfs -o size=64k full spending; cp -a /tmp/spending .; cat /dev/zero >spending/filler";
    keeper.run(&format!("flock /run/cluster/ledger.lock sh -c '{full}'")).says("No space left");
    stops_launches("No space left");
    keeper.sh("flock /run/cluster/ledger.lock umount /var/lib/cluster/spending");

    // What is always on must fit too, also when there is no controller to ask.
    cloud.cluster("down --yes").succeeded().says("still-billed");
    cluster.config(group, Some(9000));
    cluster.edit("monthly: 9000", "monthly: 7000");
    cluster.edit("m7i-flex.large: 0", "m7i-flex.large: 1");
    cloud.take_calls();
    cloud.cluster("up --yes").exited(2).has_errors(&["over-budget"]);
    assert_eq!(cloud.mutations(), [""; 0]);

    if cluster.head.is_some() {
        cluster.config(group, Some(9000));
        cloud.cluster("up --yes").succeeded();
        return assert!(total() >= 8000.0);
    }

    // With all data gone, a backup can't know what came after it.
    cloud
        .cluster("down --yes --delete-data")
        .succeeded()
        .says("deletes the ledger")
        .says("cluster up --assume-spent 8");
    cluster.config(group, Some(9000));
    cloud.cluster("up").succeeded();
    cloud.cluster("restore old.tar.gz --yes").succeeded().says("comes from a backup");
    cloud.cluster("status").says("meter-failed");
}
