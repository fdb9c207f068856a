//! Snapshots of people's files: who gets what back, and what a lost controller gets back.

use crate::bed::{Host, Lab, Output, quote};

scenarios![
    Core a_student_gets_their_files_and_nobody_elses,
    More a_lost_controller_gets_the_homes_back,
    More one_host_gains_a_second_that_outlives_it,
    SlowVm homes_on_another_server_are_kept_too,
];

pub(super) const STORE: &str = "/var/lib/cluster-backups/snapshots/lab";
pub(super) const PEOPLE: &str = "users: { accounts: { ada: {}, bob: {} } }";

/// Runs shell text as `person`, in their home.
pub(super) fn run_as(host: &Host, person: &str, script: &str) -> Output {
    let script = quote(&format!("export LANG=C.UTF-8; cd; {script}"));
    host.run(&format!(
        "setpriv --reuid {person} --regid {person} --init-groups --reset-env sh -ec {script}"
    ))
}

pub(super) fn take(lab: &Lab) -> Output {
    lab.cluster("snapshots take").succeeded()
}

/// Every name with its owner, mode, time, links and content.
pub(super) fn describe_homes(host: &Host, paths: &str) -> String {
    host.sh(&format!(
        "find {paths} -printf '%p %y %U:%G %m %T@ %n %l\\n' -type f -exec sha256sum {{}} + | sort | cat -v"
    ))
}

/// Files of every kind that a home has.
pub(super) fn fill_homes(head: &Host) {
    let files = "mkdir -p paper/figures 'odd dir' empty; echo draft >paper/thesis.tex; head -c 3M /dev/urandom >paper/figures/plot
        ln paper/thesis.tex hard; ln -s paper/thesis.tex soft; echo x >\"odd dir/$(printf 'caf\\351\\nname*')\"
        echo 'alias ll=ls' >>.bashrc; chmod 2750 paper; chmod 400 paper/figures/plot; chmod 555 empty; touch -d 2020-01-02 empty";
    run_as(head, "ada", files).succeeded();
    run_as(head, "bob", "echo secret >diary").succeeded();
}

fn a_student_gets_their_files_and_nobody_elses(lab: &Lab) {
    let [head, node, login] = lab.hosts(["head", "node", "login"]);
    let more = "snapshots: { paths: [/srv/common], max_file: 4MiB, to: node }
users: { compute_login: with-job, accounts: { ada: {}, bob: {} } }";
    lab.config(&["head, roles: controller", "node", "login, roles: login"], more);
    head.sh("install -d -m 1777 /srv/common");
    lab.up().says("you will need the key");
    let ada = |script: &str| run_as(&head, "ada", script);
    ada("cluster snapshots get thesis.tex").exited(2).says("no snapshot has been taken yet");
    fill_homes(&head);
    let long = "long/".repeat(30) + "\n12 uid=10001\n";
    ada(&format!(
        "mkdir -p .cache/pip env/conda-meta work/target work/lib/site-packages 'paper/{long}'; head -c 5M /dev/zero >model.pt
        echo 'Signature: 8a477f597d28d172789f06886806bc55' >work/target/CACHEDIR.TAG
        touch work/pyvenv.cfg work/code.py work/target/a.o env/python .cache/pip/wheel
        ln -s /home/bob/diary theirs; ln -s /home/bob bobs"
    ))
    .succeeded();
    run_as(&head, "bob", "mkdir -m 700 /srv/common/graded; echo common >/srv/common/notes")
        .succeeded();
    // What she could come by where links are not protected, or by moving files out of a directory that all may write in.
    head.sh(&format!(
        "chmod 600 /home/bob/diary; ln /home/bob/diary /home/ada/paper/linked; ln /home/bob/diary '/home/ada/paper/{long}/deep'
        install -d -o bob -m 700 /home/ada/paper/moved; echo secret >/home/ada/paper/moved/hers; chown ada /home/ada/paper/moved/hers
        echo secret >/srv/common/graded/homework; chown ada /srv/common/graded/homework"
    ));
    take(lab);
    assert!(!node.test(&format!(
        "grep -rqa -e thesis -e secret -e \"$(echo {})\" {STORE}",
        head.sh("head -c 20 /var/lib/cluster/snapshots/key")
    )));
    let first =
        ada("cluster --json snapshots list").succeeded().rows("snapshots", &["time"]).remove(0);
    ada("echo final >paper/thesis.tex").succeeded();
    take(lab);
    ada("rm paper/thesis.tex; cp work/target/CACHEDIR.TAG /srv/common").succeeded();
    take(lab);

    assert_eq!(
        ada("cd paper; cluster --json snapshots list thesis.tex").rows("versions", &["size"]),
        ["6", "6"]
    );
    ada("cd paper; cluster snapshots get thesis.tex")
        .succeeded()
        .says("Wrote /home/ada/paper/thesis.tex,");
    let day = &first[..10];
    ada(&format!("cluster snapshots get '~/paper/thesis.tex' --at {first}")).succeeded();
    assert_eq!(ada(&format!("cat paper/thesis.tex paper/thesis.{day}.tex")).stdout, "final\ndraft");
    ada("cluster snapshots get hard --to .bashrc").exited(2).says("never overwritten");
    ada("cluster snapshots get hard --at 2020-01-01").exited(2).says("no snapshot that old");
    ada("cluster snapshots get 'odd dir' --to back/odd; diff -r 'odd dir' back/odd").succeeded();
    ada("cd empty; rmdir ../empty; cluster snapshots get .").succeeded();
    assert_eq!(ada("stat -c %a empty").stdout, "555");
    ada("cluster snapshots list paper").succeeded().says("figures/");

    let left_out =
        ada("cluster --json snapshots list --left-out").rows("left_out", &["path"]).join(" ");
    assert_eq!(
        left_out.replace("/home/ada/", ""),
        ".cache env model.pt work/lib/site-packages work/target"
    );
    ada("cluster snapshots get model.pt").exited(2).says("larger than the cluster's limit");
    ada("cluster snapshots get .cache/pip/wheel").exited(2).says("/home/ada/.cache is a cache");
    ada("cluster snapshots get env").exited(2).says("it is a cache or an environment");
    ada("cluster snapshots get /etc/shadow").exited(2).says("outside the directories");
    ada(&format!("cluster snapshots get work --to work2 --at {first}; test -e work2/code.py -a ! -e work2/target/a.o -a ! -e work2/lib/site-packages")).says("the copy lacks").succeeded();
    // Her marker at the top of the common directory has hidden nobody's files.
    assert_eq!(
        run_as(&head, "bob", "cluster --json snapshots list /srv/common/notes")
            .rows("versions", &["size"])
            .len(),
        3
    );

    let theirs = [
        "/home/bob/diary",
        "/home/bob",
        "/home",
        "theirs",
        "bobs/diary",
        "../bob/diary",
        "paper/linked",
    ];
    for path in theirs.into_iter().chain(["paper/moved/hers", "/srv/common/graded/homework"]) {
        ada(&format!("cluster snapshots get {path} --to loot")).exited(2).says("not-in-snapshots");
    }
    ada("cluster snapshots get paper --to whole").succeeded().says("3 of the files");
    assert_eq!(
        ada("cmp paper/figures/plot whole/figures/plot; stat -c %a whole/figures/plot").stdout,
        "400"
    );
    assert_eq!(head.sh("grep -rl secret /home/ada/whole || true; ls -A /home/ada | grep -c 'loot\\|cluster-get' || true"), "0");
    let id = ada("cluster --json snapshots list").rows("snapshots", &["id"]).remove(0);
    for (host, uid, path) in [
        (&head, "0", "/home/bob/diary"),
        (&login, "0", "/home/bob/diary"),
        (&login, "$(id -u)", "/home/ada/bobs/diary"),
        (&head, "$(id -u)", "/home/ada/../bob/diary"),
    ] {
        let raw = format!(
            "printf '%s\\0' {uid} dump {id} {path} | /usr/local/sbin/cluster-snapshots-ask"
        );
        assert_eq!(run_as(host, "ada", &raw).exited(1).stdout, "");
    }

    // A login node passes the question on, and an admin may have anyone's files.
    run_as(
        &login,
        "ada",
        "cluster snapshots get /home/ada/hard --to /var/tmp/got; grep final /var/tmp/got",
    )
    .succeeded();
    run_as(&login, "ada", "cluster snapshots get /home/bob/diary").exited(2);
    head.sh("rm -r /home/bob");
    lab.cluster("snapshots get /home/bob/diary --sudo").exited(1).says("is gone too");
    lab.cluster("snapshots get /home/bob --sudo").succeeded();
    assert_eq!(head.sh("stat -c '%U %a' /home/bob /home/bob/diary | xargs"), "bob 700 bob 600");

    // A uid that has passed to another person brings nothing with it.
    head.sh("usermod --login carol alice; groupmod --new-name carol alice");
    run_as(&head, "carol", "cluster snapshots get /home/alice --to loot")
        .exited(2)
        .says("someone else");
    head.sh("usermod --login alice carol; groupmod --new-name alice carol");

    // The sender's key adds, and does nothing else.
    let stored = format!("find {STORE}/repository {STORE}/keys -type f | sort | xargs sha256sum");
    let before = node.sh(&stored);
    head.run(&format!("set +e; PATH=$PATH:/usr/local/sbin; ACCESS=write timeout -k 1 3 cluster-restic forget {id}; echo x | cluster-snapshots store 'key ../x.age'; cluster-snapshots store 'rm -r .'"))
        .says("403").says("can only add and read");
    take(lab);
    let after = node.sh(&stored);
    assert!(before.lines().all(|it| after.contains(it)), "{before}\n\n{after}");

    assert_eq!(
        lab.cluster("doctor")
            .succeeded()
            .findings(&["code"])
            .into_iter()
            .filter(|it| it != "home-not-shared")
            .count(),
        0
    );
    lab.assert_settled();
    lab.cluster("down --yes").succeeded().says("the snapshots are kept in");
    lab.up();
    ada("cluster snapshots get hard --to after-down").succeeded();
    lab.cluster("down --yes --delete-data").succeeded().says("deletes").says("the snapshots in");
    assert!(
        !node.test("[ -e /var/lib/cluster-backups ]")
            && !head.test("[ -e /var/lib/cluster/snapshots ]")
    );
}

/// With no word about backups in the config, and with nothing but the admin's SSH key.
fn a_lost_controller_gets_the_homes_back(lab: &Lab) {
    let [head, node, spare] = lab.hosts(["head", "node", "spare"]);
    lab.config(&["head, roles: controller", "node"], PEOPLE);
    lab.up();
    fill_homes(&head);
    head.sh("echo mine >/home/lab/notes; install -d -o alice -m 750 /srv/far; echo far >/srv/far/file; ln -s /srv/far /home/far");
    // Its timers would wait half an hour.
    head.sh("systemctl start cluster-backup cluster-snapshots");
    assert!(head.run_as_user("rm -r /srv/far/.cluster-snapshots").status != Some(0));
    let homes = describe_homes(&head, "/home/ada /home/bob /srv/far/file");
    let status = lab.cluster("status").succeeded().json();
    assert!(
        status["snapshots"]["checked"].is_u64() && status["snapshots"]["target"] == "node",
        "{status}"
    );
    assert_eq!(node.sh("head -qc 18 /var/lib/cluster-backups/received/*"), "age-encryption.org");
    assert_eq!(node.sh(&format!("head -qc 18 {STORE}/keys/*")), "age-encryption.org");
    // A second admin's key opens the snapshots as soon as it opens a backup.
    lab.run("mkdir -p second/.ssh; ssh-keygen -q -t ed25519 -N '' -f second/.ssh/id_ed25519; cp .ssh/known_hosts .ssh/config second/.ssh").succeeded();
    let key = lab.read("second/.ssh/id_ed25519.pub");
    for host in [&head, &node, &spare] {
        host.sh(&format!("echo {} >>/home/lab/.ssh/authorized_keys", quote(key.trim())));
    }
    lab.config(
        &["head, roles: controller", "node"],
        &format!("{PEOPLE}\nlimits: {{ jobs_per_user: 99 }}"),
    );
    lab.run("HOME=$HOME/second cluster doctor").says("no key on this machine opens");
    lab.run("HOME=$HOME/second cluster up --yes").succeeded();
    head.sh("systemctl start cluster-backup");
    head.cut_power();

    lab.run("rm cluster.yaml; mv second/.ssh/id_ed25519 .ssh").succeeded();
    spare.sh("install -d -o lab /srv/far");
    let hosts = format!("--hosts lab@{},lab@{}", spare.address, node.address);
    let restored = lab.cluster(&format!("restore --yes {hosts}")).succeeded().says("/home as of");
    assert_eq!(describe_homes(&spare, "/home/ada /home/bob /srv/far/file"), homes, "{restored}");
    assert_eq!(spare.sh("stat -c '%U %a' /home /srv/far | xargs"), "root 755 alice 750");
    // The admin's home on the new machine stays as it is.
    assert_eq!(
        spare.sh(
            "cat /home/restored-*/lab/notes /home/far/file; ls -A /home/lab | grep -c notes || true"
        ),
        "mine\nfar\n0"
    );
    lab.cluster(&format!("snapshots take {hosts}")).succeeded();
    assert_eq!(
        run_as(&spare, "ada", "cluster --json snapshots list hard")
            .rows("versions", &["size"])
            .len(),
        2
    );

    // Only the disk of the homes dies. No snapshot of the empty one may pass for the newest.
    spare.sh("mv /home /var/tmp/dead; mkdir /home; cp -a /var/tmp/dead/lab /home");
    lab.cluster(&format!("status {hosts}")).says("/home has lost its mark");
    lab.cluster(&format!("snapshots take {hosts}")).exited(1).says("cluster snapshots restore");
    lab.cluster(&format!("up {hosts}")).succeeded();
    lab.cluster(&format!("snapshots restore {hosts}")).succeeded();
    assert_eq!(describe_homes(&spare, "/home/ada /home/bob /srv/far/file"), homes);
    lab.cluster(&format!("snapshots take {hosts}")).succeeded();
}

fn one_host_gains_a_second_that_outlives_it(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    let head_entry = "head, roles: [controller, compute]";
    // Only an agent has the admin's key, so it can't decrypt.
    lab.config(&[head_entry], PEOPLE);
    let with_agent = |command: &str| {
        lab.run(&format!("ssh-agent sh -ec 'mv .ssh/id_ed25519 key; ssh-add -q key; s=0; cluster --json {command} || s=$?; mv key .ssh/id_ed25519; exit $s'"))
    };
    with_agent("up").succeeded().says("are not encrypted").says("ssh-keygen -t ed25519");
    fill_homes(&head);
    head.sh("systemctl start cluster-backup cluster-snapshots");
    assert_eq!(
        head.sh(
            "stat -c '%U %a' /var/lib/cluster/backups /var/lib/cluster/snapshots/store | xargs"
        ),
        "root 700 root 700"
    );
    assert_eq!(head.sh("ls /var/lib/cluster/snapshots/store/lab/keys"), "plain");
    lab.cluster("doctor").succeeded().says("do not protect against a dead disk");

    run_as(&head, "bob", "mv diary journal").succeeded();
    lab.config(&[head_entry, "node"], PEOPLE);
    lab.up();
    run_as(&head, "bob", "cluster snapshots get diary --to /var/tmp/diary").succeeded();
    take(lab);
    assert!(!head.test("ls -d /var/lib/cluster/snapshots/store*"));
    assert!(!node.test(&format!("[ -e {STORE}/keys/plain ]")));
    head.sh("systemctl start cluster-backup");
    let homes = describe_homes(&head, "/home/ada /home/bob");
    head.cut_power();

    lab.config(&["node, roles: [controller, compute]"], PEOPLE);
    lab.cluster("restore --yes").succeeded();
    assert_eq!(describe_homes(&node, "/home/ada /home/bob"), homes);
    take(lab);
    run_as(&node, "bob", "cluster snapshots get diary; grep secret diary").succeeded();
}

fn homes_on_another_server_are_kept_too(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    lab.config(
        &["head, roles: controller", "node"],
        &format!("storage: {{ /shared: {{ server: node }} }}\n{PEOPLE}"),
    );
    lab.up();
    node.sh("install -d -o lab -m 700 /shared/home/lab; echo draft >/shared/home/lab/thesis.tex; chown lab /shared/home/lab/thesis.tex");
    run_as(&head, "bob", "echo secret >diary").succeeded();
    take(lab);
    let state = lab.cluster("status").succeeded().json()["snapshots"].take();
    assert!(
        state["server"] == "node" && state["target"] == "head" && state["taken"].is_u64(),
        "{state}"
    );
    // The question goes through the controller, which writes the copy over NFS.
    lab.cluster("snapshots get /shared/home/lab/thesis.tex --to /shared/home/lab/again.tex")
        .succeeded();
    lab.cluster("snapshots get /shared/home/lab --to /shared/home/lab/all").succeeded();
    assert_eq!(
        node.sh("cd /shared/home/lab; cat again.tex all/thesis.tex; ls -A | xargs"),
        "draft\ndraft\nagain.tex all thesis.tex"
    );
    lab.cluster("snapshots get /shared/home/bob/diary").exited(2);

    let homes = describe_homes(&node, "/shared/home/bob");
    node.sh("rm -r /shared/home /var/lib/cluster/snapshots");
    lab.up();
    lab.cluster("snapshots restore").succeeded();
    assert_eq!(describe_homes(&node, "/shared/home/bob"), homes);
}
