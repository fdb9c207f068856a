//! What `web` refuses, and to whom; and `metrics`.

use serde_json::json;

use super::{
    HEAD,
    web::{serve, submit},
};
use crate::bed::{Browser, Gpu, Lab, Output, WebServer, wait_until};

scenarios![
    More other_sites_and_users_are_kept_out,
    More people_get_only_their_own_rights,
    Promtool prometheus_gets_the_metrics,
];

#[track_caller]
fn assert_refused((status, body): (u16, String), wanted: u16, words: &str) {
    assert!(status == wanted && body.contains(words), "{status} {body}");
}

fn other_sites_and_users_are_kept_out(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.config(&[HEAD], "");
    lab.run("cluster web --no-open").exited(1).says("not the controller of any cluster");
    lab.up();
    let held = submit(&head, "--hold", "true");
    let (cancel, is_queued) =
        (format!("jobs/{held}/cancel"), || head.sh("squeue -h -o %i") == held);

    // The browser is given an address that works once.
    lab.run(r#"mkdir bin; printf '#!/bin/sh\necho "$1" >"$HOME/opened"\n' >bin/xdg-open; chmod +x bin/xdg-open"#).succeeded();
    let looking = WebServer::start(lab, lab.command(r#"PATH="$HOME/bin:$PATH" exec cluster web"#));
    wait_until("a browser is opened", || lab.read("opened").ends_with('\n'));
    let opened = lab.read("opened");
    assert!(!opened.contains(&looking.token));
    let browser = Browser::start(lab);
    browser.open(opened.trim());
    browser.click("Jobs");
    browser.click(&held);
    assert!(!browser.wait_for(&["Request", "view only"]).contains("Cancel"));
    assert_refused(looking.post(&cancel), 403, "--allow-changes");
    assert_refused(looking.post("nodes/head/drain"), 403, "--allow-changes");
    let ticket = format!("-H 'Authorization: Bearer {}'", opened.trim().split_once('#').unwrap().1);
    assert_eq!(looking.curl(&ticket, "/api/status").0, 401);
    assert_eq!(
        looking.curl(&format!("-X POST {ticket} -H 'Origin: {}'", looking.origin), "/api/token").0,
        401
    );
    browser.wait_for(&["is not this run's"]);

    // The browser itself refuses markup from text, and any other address.
    let server = serve(lab, "--allow-changes");
    let attempt = |code: &str| {
        browser.evaluate(&format!("(async () => {{ {code} }})().then(() => 'done', it => it.name)"))
    };
    assert_eq!(attempt("document.body.innerHTML = '<b>'"), "TypeError");
    assert_eq!(
        attempt(&format!("await fetch('{}', {{ mode: 'no-cors' }})", server.origin)),
        "TypeError"
    );
    assert!(browser.complaints().iter().any(|it| it.contains("connect-src")));

    let (token, port) = (server.with_token(), server.origin.rsplit(':').next().unwrap());
    assert_eq!(
        lab.run(&format!("ss -Hltn 'sport = :{port}' | awk '{{ print $4 }}'")).stdout,
        format!("127.0.0.1:{port}")
    );
    lab.run(&format!("cluster web --port {port}")).exited(2).says("choose another port");
    for path in ["/", "/assets/js/main.js", "/api/status", "/nowhere"] {
        for host in [
            &format!("evil.example:{port}"),
            &format!("localhost:{port}"),
            "127.0.0.1",
            "127.0.0.1:1",
            "",
        ] {
            assert_refused(
                server.curl(&format!("{token} -H 'Host: {host}'"), path),
                403,
                "answers only as",
            );
        }
        let headers = server.curl("-i", path).1;
        assert!(
            headers.contains("default-src 'none'")
                && headers.contains("frame-ancestors 'none'")
                && headers.contains("nosniff")
        );
        assert!(
            !headers.contains("unsafe-")
                && !headers.contains("access-control")
                && !headers.contains("set-cookie")
        );
    }
    for given in [
        "",
        &looking.with_token(),
        &token.replace("Bearer ", "Bearer 0"),
        &format!("-b token={}", server.token),
    ] {
        for path in [
            "/api/status",
            "/api/session",
            "/api/nowhere",
            &format!("/api/jobs?token={}", server.token),
        ] {
            assert_refused(server.curl(given, path), 401, "token");
        }
        assert_eq!(
            server
                .curl(
                    &format!("-X POST {given} -H 'Origin: {}'", server.origin),
                    &format!("/api/{cancel}")
                )
                .0,
            401
        );
    }
    for origin in [
        "",
        "null",
        "http://evil.example",
        &looking.origin,
        &format!("{}.evil.example", server.origin),
    ] {
        assert_refused(
            server
                .curl(&format!("-X POST {token} -H 'Origin: {origin}'"), &format!("/api/{cancel}")),
            403,
            "Origin",
        );
    }
    assert_eq!(
        server.curl(&format!("{token} -H 'Origin: http://evil.example'"), "/api/status").0,
        403
    );
    assert_eq!(
        [
            server.get(&cancel).0,
            server.get("nodes/head/drain").0,
            server.curl("", "/assets/../Cargo.toml").0
        ],
        [404, 405, 404]
    );
    for path in [
        "jobs/--me/cancel",
        "jobs/1,2/cancel",
        "jobs/1%3Bid/hold",
        "nodes/ALL/drain",
        "nodes/head,a/drain",
    ] {
        assert_eq!(server.post(path).0, 400, "{path}");
    }
    assert!(is_queued());
    assert_eq!(server.json("status")["nodes"], lab.cluster("status").json()["nodes"]);
    assert_eq!(server.post(&cancel).0, 200);
    assert!(!is_queued());
}

fn people_get_only_their_own_rights(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.run("ssh-keygen -y -f .ssh/id_ed25519 >key.pub; mkdir elsewhere").succeeded();
    let people = "users: { accounts: { ada: { ssh_keys: key.pub } } }";
    lab.config(&[HEAD], people);
    lab.up();
    let admin = serve(lab, "");
    let job = submit(&head, "-J secret-plan -G 1 -c 1 -o out", "echo mine; sleep 900");
    let output = format!("jobs/{job}/stdout");
    let await_output = |text: &str| {
        wait_until(text, || admin.get(&output).1.contains(text));
        admin.get(&output).1
    };
    await_output("mine");

    // The owner can put anything in the file's place.
    head.sh("echo hidden >/root/file; echo hidden >/etc/for-root; chmod 640 /etc/for-root");
    for (trick, verdict) in [
        ("ln -s /etc/for-root out", "alice may not read /var/tmp/out"),
        ("mkfifo out", "not a regular file"),
        ("ln -s /etc/munge/munge.key out", "may not read"),
        ("ln -s /dev/zero out", "not a regular file"),
        ("true", "has no file"),
        (
            "truncate -s 100G out; printf '\\nthe end\\377\\n' >>out",
            "\"text\":\"the end\u{fffd}\\n\"",
        ),
    ] {
        head.as_user(&format!("rm -f out; {trick}"));
        assert!(!await_output(verdict).contains("hidden"));
    }
    let roots = head
        .sh("cd /root; sbatch --parsable --wait --mem 10M -o file --open-mode append --wrap true");
    assert_refused(admin.get(&format!("jobs/{roots}/stdout")), 422, "no output is read as root");

    let student = WebServer::start(
        lab,
        lab.command("cd elsewhere; exec cluster web --no-open --allow-changes --hosts ada@head"),
    );
    let own = head.sh(
        "cd /var/tmp; runuser -u ada -- sbatch --parsable --mem 10M --wrap 'echo hers; sleep 900'",
    );
    assert_eq!(
        student.json("session"),
        json!({ "user": "ada", "is_admin": false, "is_operator": false, "allows_changes": true })
    );
    assert_refused(student.get(&output), 422, "only alice and the admins");
    for path in ["doctor", "config", "revisions", "nodes/head/logs/munge"] {
        assert_refused(student.get(path), 403, "for admins");
    }
    assert_refused(student.post(&format!("jobs/{job}/cancel")), 502, "permission denied");
    assert_refused(student.post("nodes/head/drain"), 502, "Invalid user id");
    assert_eq!(head.sh(&format!("squeue -h -j {job} -o %T; sinfo -h -o %E")), "RUNNING\nnone");
    wait_until("she sees her output", || {
        student.get(&format!("jobs/{own}/stdout")).1.contains("\"hers\\n")
    });
    assert_eq!(student.post(&format!("jobs/{own}/cancel")).0, 200);
    assert!(!head.sh("journalctl -q -t sudo").contains(" ada "));

    // She learns that the card is taken, and not by whom.
    lab.config(
        &[HEAD],
        &format!("slurm:\n  isolation: none\n  settings: {{ PrivateData: jobs }}\n{people}"),
    );
    lab.up();
    wait_until("the job is hidden", || {
        let ((status, body), jobs) = (student.get("status"), student.get("jobs"));
        status == 200
            && jobs.0 == 200
            && body.contains("\"held\":true")
            && !(body + &jobs.1).contains("alice")
    });
    assert_eq!(head.sh("stat -c %a /var/lib/cluster-gpu-history"), "700");
}

fn prometheus_gets_the_metrics(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.write("prometheus.sh", include_str!("../../../examples/hooks/prometheus.sh"));
    lab.config(&[HEAD], "storage: { /shared: {} }\nhooks: { on_node_configured: [{ script: prometheus.sh, roles: [controller] }] }");
    lab.up();
    submit(&head, "-J 'a\"b\nc' -G 1 -t 10 -o /dev/null", "sleep 900");
    submit(&head, "--hold --array 1-5", "true");
    // A sample from before the job would not count.
    wait_until("the job runs", || !head.sh("squeue -h -t running").is_empty());
    head.sh("echo '01 87 9000' >/etc/stand-in-use; systemctl start cluster-health; systemctl start cluster-health");
    let check = |text: &str, lines: &[&str]| {
        Output::of(
            std::process::Command::new(lab.distro.promtool()).args(["check", "metrics"]),
            &format!("{text}\n"),
        )
        .succeeded();
        assert!(lines.iter().all(|line| text.lines().any(|it| it == *line)), "{text}");
    };
    let expected = [
        "cluster_slurm_up 1",
        r#"cluster_gpu_use_ratio{gpu="0",node="head",type="rtx3080",user="alice"} 0.87"#,
        r#"cluster_gpu_free{gpu="0",node="head",type="rtx3080"} 0"#,
        r#"cluster_gpu_free{gpu="1",node="head",type="rtx3080"} 1"#,
        r#"cluster_jobs{partition="main",state="pending",user="alice"} 5"#,
        r#"cluster_share_up{path="/shared"} 1"#,
    ];
    check(&lab.run("cluster metrics").succeeded().stdout, &expected);
    let written = || {
        head.sh("systemctl is-active --quiet cluster-metrics.timer; systemctl start cluster-metrics || true; systemctl start cluster-metrics || true");
        head.as_user("cat /var/lib/prometheus/node-exporter/cluster.prom")
    };
    check(&written(), &expected);
    head.sh("systemctl stop slurmctld");
    check(&written(), &["cluster_slurm_up 0"]);
    assert!(!written().contains("cluster_gpu"));
    lab.run("cluster metrics --into nowhere/a.prom").exited(1).says("can't write");
}
