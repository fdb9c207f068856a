//! A site's own hooks and files.

use std::process::Stdio;

use serde_json::json;

use super::{HEAD, account, accounting, await_completion, start_job, start_waiting};
use crate::bed::{Cloud, Host, Lab, Machines, Output, wait_until};

scenarios![
    More hooks_run_when_they_change,
    More a_failed_hook_explains_itself,
    More a_hook_asks_for_a_reboot,
    Api content_behind_a_url_and_files,
    Slow all_of_it_on_aws,
];

/// Notes each run with its arguments, and with `version` for its content.
fn script(version: &str) -> String {
    format!("#!/bin/sh\nprintf '<%s>' {version} \"$@\" >>/var/ran\necho >>/var/ran\n")
}

/// The runs since the last look.
fn take_runs(host: &Host) -> String {
    host.sh("touch /var/ran; cat /var/ran; rm /var/ran")
}

fn hooks_run_when_they_change(lab: &Lab) {
    let [head, node] = lab.bare_hosts(["head", "node"]);
    lab.write(
        "start.sh",
        "#!/bin/sh\n! command -v slurmd && echo \"$CLUSTER_NODE $(id -u)\" >/var/ran\n",
    );
    lab.write("a.sh", &script("a"));
    lab.write("boot.sh", &(script("boot") + "sinfo >/dev/null || true\nsleep 600 &\n"));
    let config = |args: &str| {
        let hooks = format!(
            "hooks:\n  on_node_start: start.sh\n  on_node_configured:\n    - {{ script: a.sh, args: [{args}], roles: controller }}\n    \
             - {{ script: a.sh, args: second }}\n    - {{ script: boot.sh, run: every_boot, roles: [compute] }}"
        );
        lab.config(&["head, roles: controller", "node"], &hooks);
    };
    config(
        r#"'a b', '', "$(id) `x` $HOME", "it's", '*', 010, 1.10, no, --flag, "two\nlines", 日本語"#,
    );
    lab.up();
    assert_eq!(
        take_runs(&head),
        "head 0\n<a><a b><><$(id) `x` $HOME><it's><*><010><1.10><no><--flag><two\nlines><日本語>\n<a><second>"
    );
    assert_eq!(take_runs(&node), "node 0\n<a><second>\n<boot>");
    node.sh("pgrep -x sleep");
    assert_eq!(lab.up().changes(), [""; 0]);
    lab.cluster("status").succeeded();

    for args in ["one", "two", "one"] {
        config(args);
        assert_eq!(
            lab.cluster("plan --check").exited(3).changes(),
            ["head run hook on_node_configured a.sh (arguments changed)"]
        );
        lab.up();
        assert_eq!([take_runs(&head), take_runs(&node)], [format!("<a><{args}>"), String::new()]);
    }
    config("“my bucket”");
    lab.cluster("validate").succeeded().says("curly-quotes");
    config("one");

    node.cut_power();
    node.power_on();
    wait_until("slurmd runs", || node.test("systemctl is-active slurmd"));
    assert_eq!(take_runs(&node), "<boot>");
    node.sh("pgrep -x sleep");
    lab.assert_settled();

    lab.config(&["head, roles: controller", "node"], "");
    lab.up();
    node.sh("[ ! -e /var/lib/cluster-hooks ] && ! systemctl cat cluster-hooks");
}

fn a_failed_hook_explains_itself(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    node.sh("apt-get update -qq");
    lab.write("after.sh", &script("after"));
    let up = |script: &str, timeout: &str| {
        lab.write("hook.sh", script);
        let hooks =
            format!("[{{ script: hook.sh, roles: compute, timeout: {timeout} }}, after.sh]");
        lab.config(
            &["head, roles: controller", "node"],
            &format!("hooks: {{ on_node_configured: {hooks} }}"),
        );
        lab.cluster("up")
    };
    let before = head.fingerprint();
    up("#!/bin/sh\r\ntrue\r\n", "1m")
        .exited(2)
        .has_errors(&["unfit-content"])
        .says("hook.sh has CRLF");
    lab.cluster("validate").exited(2).says("CRLF");
    assert_eq!(head.fingerprint(), before);

    let failed = ["node hook-failed"];
    up("#!/bin/sh\napt install fish\n", "10m")
        .exited(1)
        .has_errors(&failed)
        .says("Abort.")
        .says("exit status 1");
    let asks = "#!/bin/sh\n(trap '' TERM; sleep 601) &\necho 'Are you sure?'\nuntil read answer; do sleep 0.1; done\n";
    up(asks, "2s").exited(1).has_errors(&failed).says("Are you sure?").says("timeout of 2 s");
    wait_until("its processes have ended", || !node.test("pgrep -x sleep"));
    assert!(
        !node.test("systemctl is-active slurmd"),
        "a node takes jobs before its hooks have run"
    );
    assert_eq!(take_runs(&node), "");

    up("[ -e /var/ready ]", "1m").exited(1);
    node.sh("touch /var/ready");
    up("[ -e /var/ready ]", "1m").succeeded().says("did not finish last time");
    assert_eq!([take_runs(&head), take_runs(&node)], ["<after>"; 2]);
    assert_eq!(head.as_user("srun hostname"), "node");
    lab.run("rm hook.sh; cluster validate").succeeded().says("warning[source-unreadable]");
    lab.cluster("up").exited(2).has_errors(&["source-unreadable"]);
}

fn a_hook_asks_for_a_reboot(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    lab.write("driver.sh", "#!/bin/sh\ntouch /run/cluster/reboot\n");
    let config = |keys: &str| {
        let hooks = format!("hooks: {{ on_node_start: [{{ script: driver.sh, {keys} }}] }}");
        lab.config(&[HEAD, "node"], &hooks);
    };
    let reboots = |run: Output| {
        let changes = run.succeeded().changes();
        changes.into_iter().filter(|change| change.contains("reboot")).collect::<Vec<_>>()
    };
    config("args: first");
    let up = Output::start(&mut lab.command("cluster --json up"), "");
    node.see_through_reboot();
    head.see_through_reboot();
    assert_eq!(reboots(Output::finish(up)), ["node reboot node", "head reboot node"]);
    lab.assert_settled();

    let job = start_job(&head, &node);
    config("args: second");
    let up = start_waiting(lab, |it| lab.command(it), "up");
    node.sh("touch /var/tmp/finish");
    node.see_through_reboot();
    head.see_through_reboot();
    assert_eq!(reboots(Output::finish(up)).len(), 2);
    await_completion(&head, &job);
    assert_eq!(head.as_user("srun -N2 hostname | sort"), "head\nnode");
    lab.assert_settled();
}

fn content_behind_a_url_and_files(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    let cloud = Cloud::start(lab, Machines::None);
    let place = json!({ "LocationConstraint": "ap-northeast-1" });
    cloud.aws(
        "s3",
        "create_bucket",
        json!({ "Bucket": "site", "CreateBucketConfiguration": place }),
    );
    let put = |body: String| {
        cloud.aws(
            "s3",
            "put_object",
            json!({ "Bucket": "site", "Key": "my hooks/s3.sh", "Body": body }),
        )
    };
    lab.write("server.pem", &lab.make_certificate("127.0.0.1"));
    let mut server = lab.command(
        "exec openssl s_server -WWW -accept 127.0.0.1:8443 -cert server.pem >server.log 2>&1",
    );
    let mut server = server.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("it listens", || lab.run("ss -ltn | grep -q :8443").status == Some(0));
    let cluster = |arguments: &str| -> Output {
        cloud.run(&format!("SSL_CERT_FILE=ca.pem cluster --json {arguments}"))
    };

    put(script("s3-1"));
    lab.write("web.sh", &script("web-1"));
    lab.write("prolog.sh", "#!/bin/sh\necho $SLURM_JOB_USER >/var/prolog-ran\n");
    lab.run("printf '\\377\\0\\r\\n' >binary").succeeded();
    head.write("/etc/motd", "theirs");
    head.sh("ln -s /absent /etc/skel/.data");
    let hooks = "hooks: { on_node_configured: ['https://127.0.0.1:8443/web.sh', 's3://site/my hooks/s3.sh'] }";
    let files = "files:
  /etc/slurm/prolog.sh: { source: prolog.sh, mode: '0755', roles: [compute] }
  /etc/motd: { source: 'https://127.0.0.1:8443/web.sh' }
  /etc/skel/.data: { source: binary, mode: 600 }
  /etc/only-login: { source: binary, roles: login }
slurm:
  isolation: none
  settings: { Prolog: /etc/slurm/prolog.sh }";
    lab.config(&[HEAD], &format!("{hooks}\n{files}"));
    cloud.cluster("plan").exited(1).has_errors(&["download-failed"]).says("certificate");
    cluster("up").succeeded();
    assert_eq!(take_runs(&head), "<web-1>\n<s3-1>");
    head.as_user("srun true");
    assert_eq!(
        head.sh("cat /var/prolog-ran; stat -c %a /etc/skel/.data; base64 /etc/skel/.data"),
        "alice\n600\n/wANCg=="
    );
    assert!(!head.test("[ -e /etc/only-login ]"));
    cluster("plan --check").succeeded();

    put(script("s3-2"));
    assert_eq!(
        cluster("plan").changes(),
        ["head run hook on_node_configured s3.sh (script changed)"]
    );
    cluster("up").succeeded();
    lab.write("web.sh", &script("web-2"));
    assert_eq!(
        cluster("up").changes(),
        ["head update file /etc/motd", "head run hook on_node_configured web.sh (script changed)"]
    );
    assert_eq!(take_runs(&head), "<s3-2>\n<web-2>");

    // Only root can read a URL, and a run with no file still has it.
    lab.write("web.sh?token=s3cret", &script("web-3"));
    lab.config(
        &[HEAD],
        "hooks: { on_node_configured: 'https://127.0.0.1:8443/web.sh?token=s3cret' }",
    );
    let mut runs = vec![cluster("up").succeeded(), cluster("backup saved").succeeded()];
    let readable = "grep -rls s3cret /etc /var/lib /var/log /var/cache/cluster* /run || true";
    assert_eq!(head.as_user(readable), "");
    runs.push(cluster("down --yes").succeeded());
    assert_eq!(head.sh(readable), "");
    lab.run("rm cluster.yaml").succeeded();
    runs.push(cluster("restore saved --hosts head --yes").succeeded());
    assert_eq!(take_runs(&head), "<web-3>\n<web-3>");
    for url in [
        "https://ada:s3cret@example.org/a",
        "https://example.org/a b?token=s3cret",
        "http://ada:s3cret@example.org/a",
    ] {
        lab.config(&[HEAD], &format!("hooks: {{ on_node_start: '{url}' }}"));
        runs.push(lab.run("cluster up").exited(2).says("example.org"));
    }
    lab.assert_kept_secret(&runs, &["s3cret"]);

    lab.config(&[HEAD], "hooks: { on_node_start: 's3://site/absent' }");
    cluster("up").exited(1).has_errors(&["download-failed"]).says("NoSuchKey");
    lab.config(&[HEAD], "files: { /home/alice/.config/x: { source: binary } }");
    lab.cluster("up").exited(1).says("/home/alice is a person's");
    lab.config(&[HEAD], "");
    lab.up();
    assert_eq!(head.sh("cat /etc/motd; readlink /etc/skel/.data"), "theirs/absent");
    server.kill().unwrap();
    server.wait().unwrap();
}

/// New machines run their hooks anew, and find the history and the passwords on the data volume.
fn all_of_it_on_aws(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let place = json!({ "LocationConstraint": "ap-northeast-1" });
    cloud.aws(
        "s3",
        "create_bucket",
        json!({ "Bucket": "site", "CreateBucketConfiguration": place }),
    );
    cloud.aws("s3", "put_object", json!({ "Bucket": "site", "Key": "a.sh", "Body": script("a") }));
    let more = "users: { directory: ldap, compute_login: with-job, accounts: { bob: {} } }\naccounting: {}\n\
        limits: { gpus_per_user: 1 }\nhooks: { on_node_configured: 's3://site/a.sh' }";
    account::config(lab, &[], "job: { instance_type: m7i-flex.xlarge, count: 1 }", more);
    let password = "ldapsearch -Q -Y EXTERNAL -H ldapi:/// -b dc=cluster | grep -A2 ^userPassword";
    let mut hash = String::new();
    for name in ["one", "two"] {
        cloud.cluster("up").succeeded();
        cloud.cluster("plan --check").succeeded();
        let (controller, node) = (cloud.host("controller"), cloud.host("job-1"));
        assert_eq!(
            controller.sh("cat /var/ran") + &node.sh("cat /var/ran; id -u bob"),
            "<a><a>\n10001"
        );
        accounting::run_job(&controller, name, "");
        if name == "one" {
            hash = controller
                .sh(&format!("echo secret | /usr/local/sbin/cluster-passwd bob; {password}"));
        } else {
            assert_eq!(controller.sh(password), hash);
            assert_eq!(accounting::jobs(&controller, "-L"), "work|one work|two");
        }
        cloud.cluster("down --yes").succeeded();
    }
    cloud.run("cluster iam-policy").succeeded().says("arn:aws:s3:::site/a.sh").says("s3:GetObject");
}
