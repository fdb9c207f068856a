//! What admins hear of their cluster, in a chat and with no mail.

use serde_json::Value;

use super::HEAD;
use crate::bed::{Host, Lab, wait_until};

scenarios![
    Debian13 the_chat_hears_of_faults_and_their_end,
];

/// Answers with the status in /status, and notes each request that it takes as a line of JSON.
const CHAT: &str = r#"import http.server, json
class Chat(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = int(open("/status").read())
        if status == 200:
            line = {"path": self.path, "type": self.headers["Content-Type"], "body": json.loads(body or "null")}
            with open("/heard", "a") as heard: print(json.dumps(line), file=heard)
        self.send_error(status, self.path)
    do_POST = do_GET
http.server.HTTPServer(("", 8065), Chat).serve_forever()
"#;

/// The bodies of the requests for `path`.
fn heard(chat: &Host, path: &str) -> Vec<Value> {
    let lines = chat.sh("cat /heard");
    let requests = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    requests.filter(|it| it["path"] == path).map(|it| it["body"].clone()).collect()
}

fn the_chat_hears_of_faults_and_their_end(lab: &Lab) {
    let [head, node, chat] = lab.hosts(["head", "node", "chat"]);
    chat.install("--no-install-recommends python3");
    chat.write("/chat.py", CHAT);
    chat.sh("echo 200 >/status; touch /heard; systemd-run --quiet python3 /chat.py");
    let url = |path: &str| format!("http://{}:8065{path}", chat.address);
    lab.write("heartbeat", &url("/ping/s3cret\n"));
    let configure = |webhook: &str| {
        let slurm = "slurm:\n  isolation: none\n  settings: { SlurmdTimeout: 10 }";
        let alerts =
            format!("alerts: {{ webhook: '{}', heartbeat: {{ file: heartbeat }} }}", url(webhook));
        lab.config(&[HEAD, "node"], &format!("{slurm}\n{alerts}"));
    };
    configure("/hooks/s3cret");
    let mut runs = vec![lab.run("cluster plan").succeeded(), lab.up()];
    lab.assert_settled();
    let run_timer = || head.sh("systemctl start cluster-mail");
    let texts = || -> Vec<String> {
        heard(&chat, "/hooks/s3cret").iter().map(|it| it["text"].as_str().unwrap().into()).collect()
    };
    let await_text = |text: &str| {
        wait_until(&format!("the chat hears `{text}`"), || {
            run_timer();
            texts().iter().any(|it| it.contains(text))
        });
    };
    let beat = || {
        head.sh("systemctl start cluster-heartbeat");
        heard(&chat, "/ping/s3cret").len()
    };
    await_text("[lab] This chat now gets");
    assert!(beat() < beat());

    head.sh("mount -t tmpfs -o size=100M small /home");
    head.sh("runuser -u alice -- fallocate -l 95M /home/data; systemctl restart cluster-disks");
    await_text("alice has 95 MiB");
    head.sh("umount --lazy /home");
    wait_until("the node has noticed", || {
        super::health::check(&head);
        head.sh("sinfo -h -N -t drain").is_empty()
    });
    run_timer();
    assert_eq!(texts().iter().filter(|it| it.contains("alice has 95 MiB")).count(), 1);

    node.cut_power();
    await_text("[lab] node is down");

    // The chat is away when the next fault comes, and then the controller loses power too.
    chat.sh("echo 503 >/status");
    head.sh(r"scontrol update NodeName=head State=DOWN 'Reason=fan \ <!channel> é'");
    wait_until("an alert waits", || {
        run_timer();
        head.test("ls /run/cluster-mail/chat/*.failed")
    });
    beat();
    runs.push(
        lab.run("cluster doctor")
            .says("the chat's webhook does not accept")
            .says("the last heartbeat did not get through")
            .says("HTTP status 503"),
    );
    head.cut_power();
    chat.sh("echo 200 >/status");
    head.power_on();
    await_text(r"head: fan \ < !channel> é");
    node.power_on();
    await_text("node: it takes jobs again");
    assert_eq!(texts().iter().filter(|it| it.contains("node: it does not answer")).count(), 1);

    head.sh("systemctl stop slurmctld");
    assert_eq!(beat(), beat());
    head.sh("touch -d '-2 min' /run/cluster-mail/slurmctld.silent");
    await_text("slurmctld is down");
    head.sh("systemctl start slurmctld; scontrol update NodeName=head State=RESUME || true");
    await_text("slurmctld is back");
    assert!(beat() < beat());
    assert!(!lab.run("cluster doctor").to_string().contains("alert-not-sent"));

    // Discord and Teams each have a form of their own.
    for (path, pointer) in [
        ("/api/webhooks/1/s3cret", "/content"),
        (
            "/workflows/1/triggers/manual/paths/invoke?sig=s3cret",
            "/attachments/0/content/body/0/text",
        ),
    ] {
        configure(path);
        runs.push(lab.up());
        wait_until(&format!("{path} is greeted"), || {
            let texts = heard(&chat, path);
            texts.iter().any(|it| it.pointer(pointer).unwrap().to_string().contains("This chat"))
        });
    }
    assert!(chat.sh("grep -v /ping/ /heard").lines().all(|it| it.contains("application/json")));

    let places = "/etc /var/lib /var/log /var/cache /var/spool /usr/local/sbin /run";
    assert_eq!(head.as_user(&format!("grep -rlsI -D skip 's3cre[t]' {places} || true")), "");
    assert!(
        !head.test("journalctl | grep 's3cre[t]'")
            && !node.test("grep -rqs s3cret /etc /var/lib/cluster")
    );
    // A student's `cluster` reads the record without the URLs.
    head.as_user("cluster status");
    for slip in
        ["{ webhook: 'URL', hartbeat: a }", "{ webhook 'URL' }", "'URL'", "{ webhook: 'URL x' }"]
    {
        lab.config(&[HEAD], &format!("alerts: {}", slip.replace("URL", &url("/hooks/s3cret"))));
        runs.push(lab.run("cluster validate").says("error["));
    }
    lab.assert_kept_secret(&runs, &["s3cret"]);

    lab.config(&[HEAD, "node"], "slurm:\n  isolation: none\n  settings: { SlurmdTimeout: 10 }");
    lab.run("cluster up --yes").succeeded().says("turns off the alerts to the chat, the heartbeat");
    assert!(!head.test("grep -rqs s3cret /etc || [ -e /var/spool/cluster-mail ] || systemctl is-active cluster-heartbeat.timer"));
}
