//! What `restore` keeps, lists and refuses.

use super::{HEAD, await_completion, end_job, start_job};
use crate::bed::{Host, Lab, Output, wait_until};

scenarios![
    Core a_running_cluster_runs_no_job_twice,
    More the_nodes_outlive_the_controller,
    More only_a_whole_backup_counts,
];

/// Submits a job that adds a line to /var/tmp/NAME.runs, and then runs until /var/tmp/NAME.end exists.
pub(super) fn submit(head: &Host, name: &str, options: &str) -> String {
    let script = format!(
        "echo >>/var/tmp/{name}.runs; until [ -e /var/tmp/{name}.end ]; do sleep 0.1; done"
    );
    head.as_user(&format!(
        "sbatch --parsable -J {name} --mem 10M -o /dev/null {options} --wrap '{script}'"
    ))
}

pub(super) fn await_start(node: &Host, name: &str) {
    wait_until("the job runs", || node.test(&format!("[ -e /var/tmp/{name}.runs ]")));
}

pub(super) fn finish(head: &Host, node: &Host, name: &str, id: &str) {
    node.sh(&format!("touch /var/tmp/{name}.end"));
    await_completion(head, id);
}

/// Each job's name with `running`, `held` or `waits`.
fn queue(head: &Host) -> String {
    head.sh("squeue -h -r -o '%j %T %Q' | awk '{ print $1 \":\" ($2 != \"PENDING\" ? tolower($2) : $3 ? \"waits\" : \"held\") }' | sort | xargs")
}

fn losses(output: &Output) -> String {
    output.rows("losses", &["message"]).join("\n")
}

#[track_caller]
fn assert_lists(output: &Output, parts: &[&str]) {
    let losses = losses(output);
    assert!(parts.iter().all(|part| losses.contains(part)), "{parts:?} in:\n{losses}");
}

fn a_running_cluster_runs_no_job_twice(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    let config = |people: &str| {
        let users = format!("users: {{ directory: ldap, accounts: {{ {people} }} }}");
        let shared = "partitions: { main: { settings: { OverSubscribe: 'FORCE:8' } } }";
        lab.config(&["head, roles: controller", "node"], &format!("{users}\n{shared}"));
    };
    config("ada: {}, bob: {}");
    lab.up();
    head.sh("echo leaked | /usr/local/sbin/cluster-passwd ada");
    let [stays, ends, once] =
        [("stays", ""), ("ends", ""), ("once", "--no-requeue")].map(|(name, options)| {
            let id = submit(&head, name, options);
            await_start(&node, name);
            id
        });
    let [starts, ran, _] =
        ["starts", "ran", "waits"].map(|name| submit(&head, name, "--begin now+1day"));
    submit(&head, "cleanup", &format!("--dependency afternotok:{once}"));
    submit(&head, "tasks", "--begin now+1day --array 1-3");
    let dropped = submit(&head, "dropped", "--begin now+1day --array 1-50");
    wait_until("slurmctld has saved the array", || {
        head.test("grep -aq dropped /var/lib/slurm/state-lab/job_state")
    });
    head.as_user(&format!("scancel {dropped}"));
    lab.cluster("backup saved").succeeded();

    for (name, id) in [("starts", &starts), ("ran", &ran)] {
        head.sh(&format!("scontrol update JobId={id} StartTime=now"));
        await_start(&node, name);
    }
    for (name, id) in [("ends", &ends), ("once", &once), ("ran", &ran)] {
        finish(&head, &node, name, id);
    }
    head.sh("scancel $(squeue -h -r -n tasks -o %i | grep -v _1)");
    let later = submit(&head, "later", "--hold");
    let password =
        "ldapsearch -Q -Y EXTERNAL -H ldapi:/// -b dc=cluster uid=ada | grep -A2 ^userPassword";
    let hash = head.sh(&format!("echo new | /usr/local/sbin/cluster-passwd ada; {password}"));
    lab.cluster("node drain node --reason fan").succeeded();
    lab.run("cp cluster.yaml old.yaml").succeeded();
    config("ada: {}");
    lab.up();

    let refused = lab.cluster("restore saved -c old.yaml").exited(2);
    assert_lists(&refused, &["unlocks bob"]);
    let restored = lab.cluster("restore saved --yes").succeeded().says("jobs-held");
    assert_lists(
        &restored,
        &[
            &format!("ends 1 job submitted since the backup ({later})"),
            &format!("ends 1 job started since the backup ({starts})"),
        ],
    );
    assert_eq!(restored.rows("losses", &["kind"]), ["history", "jobs", "jobs"]);
    assert_eq!(
        queue(&head),
        "cleanup:held ends:held ran:held starts:held stays:running tasks:held tasks:held tasks:waits waits:waits"
    );
    head.run_as_user(&format!("scontrol show job {ends}")).says("it may have run already");
    head.run_as_user("cluster status").says("it may have run already");
    assert_eq!(head.sh(password), hash);
    head.run("sinfo -h -N -o '%T %E'").says("draining").says("fan");
    head.run("ldapsearch -Q -Y EXTERNAL -H ldapi:/// -b dc=cluster uid=bob")
        .says("shadowExpire: 1");
    finish(&head, &node, "stays", &stays);
    assert_eq!(node.sh("cat /var/tmp/*.runs | wc -l"), "5");

    // The owner decides.
    lab.cluster("node resume node").succeeded();
    super::forget_last_runs(&node);
    head.as_user(&format!("scontrol release {ends}; scontrol update JobId={ends} StartTime=now"));
    wait_until("the released job runs", || node.sh("wc -l </var/tmp/ends.runs") == "2");
    lab.assert_settled();
}

fn the_nodes_outlive_the_controller(lab: &Lab) {
    let [head, node, spare] = lab.hosts(["head", "node", "spare"]);
    let config = |controller: &str, people: &str| {
        let users = format!("users: {{ directory: ldap, accounts: {{ {people} }} }}");
        lab.config(&[&format!("{controller}, roles: controller"), "node"], &users);
    };
    config("head", "ada: {}, bob: {}");
    lab.up();
    let ends = submit(&head, "ends", "");
    await_start(&node, "ends");
    let [ran, _] = ["ran", "waits"].map(|name| submit(&head, name, "--begin now+1day"));
    lab.cluster("backup saved").succeeded();
    finish(&head, &node, "ends", &ends);
    head.sh(&format!("scontrol update JobId={ran} StartTime=now"));
    await_start(&node, "ran");
    finish(&head, &node, "ran", &ran);
    config("head", "ada: {}, cy: {}");
    lab.up();
    lab.cluster("rotate-key").succeeded();
    let key = node.sh("sha256sum /etc/munge/munge.key");

    // A trial on a spare machine, with a controller that runs, and with one that would at its next boot.
    let running = start_job(&head, &node);
    let blank = spare.fingerprint();
    lab.run("rm cluster.yaml").succeeded();
    let restore = || lab.cluster("restore --hosts spare saved --yes");
    restore().exited(2).has_errors(&["controller-alive"]).says("restore --check");
    end_job(&head, &node, &running);
    let later = submit(&head, "later", "");
    await_start(&node, "later");
    head.sh("systemctl stop slurmctld");
    restore().exited(2).has_errors(&["controller-alive"]);
    assert_eq!(spare.fingerprint(), blank);

    head.cut_power();
    let restored = restore().succeeded();
    let ended = format!("ends 1 job started since the backup ({later})");
    assert_lists(&restored, &["LDAP password", "drain", "from revision 2 to 1", &ended]);
    assert_eq!(queue(&spare), "ends:held ran:held waits:waits");
    assert_eq!(node.sh("cat /var/tmp/*.runs | wc -l"), "3");
    assert_eq!(spare.sh("sha256sum /etc/munge/munge.key"), key);
    let entry = |name: &str| {
        spare.run(&format!("ldapsearch -Q -Y EXTERNAL -H ldapi:/// -b dc=cluster uid={name}"))
    };
    entry("bob").says("shadowExpire: 1");
    entry("cy").says("uidNumber: 10003").says("shadowExpire: -1");
    config("spare", "ada: {}, dan: {}");
    lab.cluster("up --yes").succeeded();
    entry("dan").says("uidNumber: 10004");

    // The old controller comes back. Cleaning it must take nothing from the new one.
    lab.cluster("snapshots take").succeeded();
    head.power_on();
    let kept = node.fingerprint();
    lab.cluster("up --hosts head --yes").exited(2).has_errors(&["controller-alive"]);
    lab.cluster("down --hosts head --delete-data --yes")
        .succeeded()
        .says("only this host is cleaned");
    assert!(!head.test("[ -e /var/lib/cluster/record.json ]") && node.fingerprint() == kept);
    lab.cluster("snapshots get /home/lab --to /var/tmp/home").succeeded();
    lab.cluster("down --yes --delete-data").succeeded();
    assert!(
        !node.test("[ -e /var/lib/cluster ]")
            && !spare.test("[ -e /var/lib/cluster/after-restore ]")
    );
}

fn only_a_whole_backup_counts(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.run("git init -q; echo '*.log' >.gitignore; cluster init --hosts head").succeeded();
    lab.config(&[HEAD], "backups: { keep: 2 }");
    lab.up();

    lab.cluster("backup").succeeded().says("id_ed25519");
    lab.cluster("backup --no-encrypt").succeeded();
    lab.run("tar -tf lab-*.tar.gz; ! tar -tf lab-*.age; git check-ignore x.log").succeeded();
    assert_eq!(lab.run("git status --short | grep -c tar.gz").stdout.trim(), "0");
    // With a key that only an agent has, nobody could open it.
    let with_agent =
        "mv .ssh/id_ed25519 key; ssh-agent sh -c 'ssh-add -q key && cluster backup none'";
    lab.run(with_agent).exited(2).says("--no-encrypt");
    lab.run("cluster restore --check lab-*.age").exited(2).says("--identity");
    lab.run("[ ! -e none ]; mv key .ssh/id_ed25519").succeeded();
    lab.run("mkdir away; cd away; cluster restore --check ../lab-*.age").succeeded().says("`lab`");
    lab.run("head -c -9 lab-*.age >cut; cluster restore --check cut").exited(2).says("not a whole");

    // Those of a cluster that had this name before are never deleted.
    let earlier = "lab-2020-01-01T00-00-00Z-0badcafe.tar.gz";
    head.sh(&format!("mkdir -m 700 /var/lib/cluster/backups; touch -d 2020-01-01 /var/lib/cluster/backups/{earlier}"));
    head.sh("systemctl start cluster-backup; systemctl start cluster-backup");
    assert!(!head.run_as_user("flock -n /run/cluster/cluster.lock true").stderr.is_empty());
    let backups = || head.sh("ls /var/lib/cluster/backups");
    let good = backups();
    assert!(good.lines().count() == 3 && good.starts_with(earlier), "{good}");
    let checked = lab.cluster("restore --check").succeeded().says("backup-checked");
    checked.says("an earlier cluster of this name has backups too");
    let newest = "$(ls /var/lib/cluster/backups/* | tail -n 1)";
    head.sh(&format!("cp {newest} /tmp/whole; truncate -s -5 {newest}"));
    lab.cluster("doctor").says("the newest backup has been damaged");
    head.sh(&format!("cat /tmp/whole >{newest}"));

    let running = start_job(&head, &head);
    lab.config(&[HEAD], "backups: { keep: 2 }\nusers: { accounts: { ada: {} } }");
    lab.up();
    head.sh("sed -i '5d; 9s/.*/]/' /var/lib/cluster/record.json");
    head.run("systemctl start cluster-backup").exited(1);
    head.sh("truncate -s 100 /var/lib/cluster/record.json");
    head.run("systemctl start cluster-backup").exited(1);
    assert_eq!(backups(), good);

    head.sh("truncate -s -5 $(ls /var/lib/cluster/backups/* | tail -n 1)");
    lab.cluster("restore --check").exited(2).says("not a whole backup").says("backup-checked");
    lab.run("mv cluster.yaml kept.yaml").succeeded();
    let restored = lab.cluster("restore --hosts head").succeeded().says("the newest whole backup");
    assert_eq!(losses(&restored), "");
    end_job(&head, &head, &running);
    lab.cluster("plan --check -c kept.yaml").succeeded();
}
