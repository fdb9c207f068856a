//! Running clusters that earlier releases made, in the hands of today's `cluster`.

use super::{
    HEAD,
    accounting::{jobs, run_job},
    await_completion,
    elastic::{await_job, awake, submit, write_config},
    end_job, restore, start_job,
};
use crate::bed::{Cloud, Gpu, Lab, Machines, Root, quote, wait_until};

scenarios![
    Slow a_running_lab_of_0_1_0_loses_nothing,
    Slow a_running_lab_of_0_2_0_loses_nothing,
    Slow a_running_aws_cluster_of_0_1_0_loses_nothing,
    Slow a_running_aws_cluster_of_0_2_0_loses_nothing,
    Slow a_lost_controller_of_0_2_0_comes_back,
];

/// An earlier release. `cargo xtask e2e` builds it from the git history, for the scenarios that are named after it.
#[derive(Clone, Copy)]
struct Release {
    version: &'static str,
    record_format: &'static str,
}

const FIRST: Release = Release { version: "0.1.0", record_format: "1" };
const SECOND: Release = Release { version: "0.2.0", record_format: "2" };

impl Release {
    /// Shell text that runs it.
    fn command(self, arguments: &str) -> String {
        let path = format!("../released/{}/bin/cluster", self.version);
        let program = std::env::current_exe().unwrap().with_file_name(path);
        assert!(program.exists(), "{} is missing; `cargo xtask e2e` builds it", program.display());
        format!("{} --json {arguments}", quote(&program.to_string_lossy()))
    }
}

fn a_running_lab_of_0_1_0_loses_nothing(lab: &Lab) {
    take_over_a_lab(lab, FIRST);
}

fn a_running_lab_of_0_2_0_loses_nothing(lab: &Lab) {
    take_over_a_lab(lab, SECOND);
}

fn a_running_aws_cluster_of_0_1_0_loses_nothing(lab: &Lab) {
    take_over_an_aws_cluster(lab, FIRST);
}

fn a_running_aws_cluster_of_0_2_0_loses_nothing(lab: &Lab) {
    take_over_an_aws_cluster(lab, SECOND);
}

fn record_format(controller: &Root) -> String {
    let record = controller.run("cat /var/lib/cluster/record.json").succeeded();
    record.json()["format"].to_string()
}

fn take_over_a_lab(lab: &Lab, release: Release) {
    let [head, node] = lab.bare_hosts(["head", "node"]);
    node.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.make_key("bob");
    lab.config(
        &[HEAD, "node"],
        "accounting: {}\nlimits: { gpus_per_user: 1, fairshare: true }\n\
         users: { directory: ldap, accounts: { bob: { ssh_keys: bob.pub, groups: vision } } }",
    );
    lab.run(&release.command("up")).succeeded();
    assert_eq!(record_format(&head), release.record_format);
    run_job(&head, "old", "--gres=gpu:1");
    let running = start_job(&head, &node);
    let held = submit(&head, "--hold -J held --gres=gpu:1", "true");
    let bob = || lab.log_in("bob", "node", "id").succeeded().stdout;
    let key = || node.sh("sha256sum /etc/munge/munge.key");
    let before = (bob(), key());

    // These work before the first `up`, and leave the record as it is.
    for command in ["status", "usage", "backup", "plan"] {
        lab.cluster(command).succeeded();
    }
    assert_eq!(record_format(&head), release.record_format);

    let losses = lab.up().rows("losses", &["message"]);
    assert!(matches!(&losses[..], [it] if it.contains("an empty /tmp")), "{losses:?}");
    lab.assert_settled();
    assert_eq!((bob(), key()), before);
    end_job(&head, &node, &running);
    head.sh(&format!("scontrol release {held}"));
    await_completion(&head, &held);
    run_job(&head, "new", "--gres=gpu:1");
    assert_eq!(jobs(&head, ""), "lab|held lab|new lab|old lab|wrap");
    lab.run("cluster doctor").succeeded().says("Nothing is wrong");

    // An admin who still has that release can't undo the upgrade.
    lab.run(&release.command("up")).exited(1).says("format");
    lab.assert_settled();
    lab.cluster("down --yes").succeeded();
    assert!(!node.test("pgrep 'slurmd|sssd'") && !head.test("pgrep 'slurm|slapd|mariadbd'"));
}

fn take_over_an_aws_cluster(lab: &Lab, release: Release) {
    let cloud = Cloud::start(lab, Machines::Containers);
    write_config(lab, &[], "min: 1, max: 3, idle_timeout: 3s", "accounting: {}");
    let config = lab.read("cluster.yaml");
    lab.write("cluster.yaml", &config.replace("budget: none", ""));
    cloud.run(&release.command("up --yes")).succeeded();
    let controller = cloud.host("controller");
    assert_eq!(record_format(&controller), release.record_format);
    let names = ["job-1", "job-2"];
    let running = names.map(|name| {
        let options = format!("-w {name} --no-requeue");
        let script = "until [ -e /var/tmp/finish ]; do sleep 0.1; done; hostname >result";
        submit(&controller, &format!("{options} -D /home/alice"), script)
    });
    for job in &running {
        await_job(&controller, job, "RUNNING");
    }
    let ids =
        || ["controller", "job-1", "job-2"].map(|name| cloud.instance(name)["InstanceId"].take());
    let before = ids();

    for command in ["status", "list --region ap-northeast-1", "backup"] {
        cloud.cluster(command).succeeded();
    }
    cloud.cluster("up").exited(2).says("`budget: none`");
    lab.write("cluster.yaml", &config);
    cloud.cluster("up").succeeded();
    assert_ne!(record_format(&controller), release.record_format);
    assert_eq!(ids(), before);
    cloud.cluster("plan --check").succeeded();

    // Today's steward launches a node, and also ends the one that the old steward launched.
    let later = submit(&controller, "-w job-3", "true");
    await_job(&controller, &later, "COMPLETED");
    for (name, job) in names.iter().zip(&running) {
        cloud.host(name).sh("touch /var/tmp/finish");
        await_completion(&controller, job);
        // What it wrote in the node's own home reaches the share, and replaces nothing there.
        let arrived = format!("grep -qx {name} /home/alice/result*");
        wait_until("its result is on the share", || controller.test(&arrived));
    }
    assert_eq!(controller.sh("cd /home/alice; echo result*"), "result result.from-job-2");
    wait_until("no elastic node is left", || awake(&cloud).is_empty());
    cloud.run("cluster doctor").succeeded().says("Nothing is wrong");
    cloud.cluster("cost").succeeded().says("job");

    cloud.cluster("up").succeeded();
    lab.write("old.yaml", &config.replace("budget: none", ""));
    cloud.run(&release.command("up --yes -c old.yaml")).exited(1).says("format");
    cloud.cluster("plan --check").succeeded();
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
}

/// The backup is a scheduled one, and the nodes have no copy of the list of people.
fn a_lost_controller_of_0_2_0_comes_back(lab: &Lab) {
    let [head, node, spare] = lab.bare_hosts(["head", "node", "spare"]);
    let config = |controller: &str, people: &str| {
        let users = format!("users: {{ directory: ldap, accounts: {{ {people} }} }}");
        let more = format!("accounting: {{}}\nbackups: {{ to: node }}\n{users}");
        lab.config(&[&format!("{controller}, roles: controller"), "node"], &more);
    };
    config("head", "ada: {}");
    lab.run(&SECOND.command("up")).succeeded();
    run_job(&head, "old", "");
    let running = start_job(&head, &node);
    let waiting = restore::submit(&head, "waits", "--begin now+1day");
    head.sh("systemctl start cluster-backup");
    config("head", "ada: {}, cy: {}");
    lab.run(&SECOND.command("up")).succeeded();
    let cy = node.sh("stat -c %u /home/cy");
    head.cut_power();

    lab.run("rm cluster.yaml").succeeded();
    lab.cluster("restore --hosts spare,node --check").succeeded();
    lab.cluster("restore --hosts spare,node --yes")
        .succeeded()
        .says("undoes any change to the config");
    end_job(&spare, &node, &running);
    spare.sh(&format!("scontrol update JobId={waiting} StartTime=now"));
    restore::await_start(&node, "waits");
    restore::finish(&spare, &node, "waits", &waiting);
    wait_until("the history is whole", || jobs(&spare, "") == "lab|old lab|waits lab|wrap");
    config("spare", "ada: {}, dan: {}, cy: {}");
    lab.up();
    assert_eq!(node.sh("id -u cy; id -u dan"), format!("{cy}\n12001"));
    lab.assert_settled();
}
