//! `web` in Chromium.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{HEAD, account, usage::plant};
use crate::bed::{Browser, Cloud, Gpu, Lab, Machines, Root, WebServer, quote, wait_until};

scenarios![
    Core every_screen_and_action,
    More a_cut_connection_is_shown_and_mended,
    Slow instances_are_shown,
    SlowTimed a_large_cluster_in_ten_tabs,
];

const AWKWARD: &str = "<img src=x onerror=alert(1)>|\"'\n7|7|root|RUNNING \u{202e}日本";

pub(super) fn serve<'a>(lab: &'a Lab, arguments: &str) -> WebServer<'a> {
    WebServer::start(lab, lab.command(&format!("exec cluster web --no-open {arguments}")))
}

pub(super) fn submit(head: &Root, options: &str, script: &str) -> String {
    head.as_user(&format!("sbatch --parsable {options} --wrap {}", quote(script)))
}

fn first_column(browser: &Browser) -> String {
    let cells = "[...document.querySelectorAll('tbody td:first-child')].map(it => it.textContent).join(' ')";
    browser.evaluate(cells).as_str().unwrap().into()
}

/// Clicks the button, and then the same in its question.
fn confirm(browser: &Browser, verb: &str, question: &str) {
    browser.click(verb);
    browser.wait_for(&[question]);
    browser.click(verb);
    browser.wait_until("!document.querySelector('dialog')");
}

fn every_screen_and_action(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 1), Gpu("RTX 3080", 0)]);
    lab.write("hook.sh", "#!/bin/sh\n");
    lab.config(
        &[HEAD, "gpu1"],
        "accounting: {}\nhooks: { on_node_configured: [{ script: hook.sh, args: ['https://chat.example/T0/SECRET'] }] }",
    );
    lab.up();
    let server = serve(lab, "--allow-changes");
    let browser = Browser::start(lab);
    browser.open(&server.url);
    browser.wait_for(&["2 of 2 free", "Live"]);
    assert_eq!(browser.evaluate("location.hash"), "");
    browser.click("Jobs");
    browser.wait_for(&["The queue is empty"]);

    let script = r"printf '\033[32m<b>begun</b>\033[0m\n10%%\r99%%\n'; echo oops >&2; until [ -e /var/tmp/go ]; do sleep 0.1; done; echo later; sleep 900";
    let running =
        submit(&head, &format!("-J {} -G 1 -t 90 -o 'out %j' -e err", quote(AWKWARD)), script);
    wait_until("it runs", || gpu1.test("[ -s /var/tmp/err ]"));
    // Slurm's first card is the one with the first device file.
    gpu1.sh("echo '02 87 9000' >/etc/stand-in-use; systemctl start cluster-health; systemctl start cluster-health");
    head.sh("systemctl start cluster-gpu-history; systemctl start cluster-gpu-history");
    // Later, Slurm keeps the other card for the job that waits.
    browser.open(&server.origin);
    browser.wait_for(&["1 of 2 free"]);
    browser.click("Jobs");
    let waiting = submit(&head, "-J second -G 2 -o /dev/null", "sleep 900");
    let array = submit(&head, "-J sweep --hold --array 1-9:2%2 -o /dev/null", "sleep 900");
    head.run_as_user("sbatch -J broken -w head --wait --array 4 --wrap 'echo gave up; exit 3'")
        .exited(3);

    browser.wait_for(&["<img src=x", "What it asks for is in use", "Held"]);
    let tasks = head.sh(&format!("squeue -h -j {array} -o %i"));
    wait_until("the job that has ended is gone", || {
        first_column(&browser) == format!("{running} {waiting} {tasks}")
    });
    assert_eq!(
        server.json("jobs").as_array().unwrap().iter().filter(|it| it["name"] == AWKWARD).count(),
        1
    );
    browser.look("jobs");
    browser.click("Job");
    browser.click("Job");
    browser.click("Waiting");
    browser.reload();
    browser.wait_for(&["sweep"]);
    assert_eq!(first_column(&browser), format!("{tasks} {waiting}"));
    browser.type_text("SEC alice");
    assert_eq!(first_column(&browser), waiting);
    browser.open(&format!("{}/jobs?show=failed", server.origin));
    browser.wait_for(&["broken", "with status 3", "within 7 days"]);
    browser.click(&first_column(&browser));
    browser.wait_for(&["Failed", "gave up", "_4.out on head"]);

    browser.click("GPUs");
    browser
        .wait_for(&[&format!("GPU 1 rtx3080 alice job {running} 1 h 2"), "87% busy 8.8 / 10 GiB"]);
    browser.look("gpus");
    browser.click(&format!("job {running}"));
    browser.wait_for(&["<b>begun</b> 99%", "on gpu1", "gpu1 GPU 1", "% of the time"]);
    assert_eq!(
        server.json(&format!("jobs/{running}/gpus"))[0]["use_percent"]
            .as_array()
            .unwrap()
            .last()
            .unwrap(),
        87
    );
    gpu1.sh("touch /var/tmp/go");
    browser.wait_for(&["99% later"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
    browser.look("job");
    browser.click("Standard error");
    browser.reload();
    browser.wait_for(&["oops"]);

    // Nothing happens before the confirmation, which the keyboard alone can give or refuse.
    let reason = |id: &str| head.sh(&format!("squeue -h -j {id} -o %r"));
    browser.open(&format!("{}/jobs/{waiting}", server.origin));
    browser.wait_for(&["Hold"]);
    browser.press(&[[Browser::TAB; 7].as_slice(), &[Browser::ENTER]].concat());
    browser.wait_for(&[&format!("Hold job {waiting}?")]);
    browser.look("question");
    browser.press(&[Browser::ESCAPE]);
    browser.wait_until("!document.querySelector('dialog')");
    assert_eq!(reason(&waiting), "Resources");
    browser.press(&[Browser::ENTER, Browser::TAB, Browser::ENTER]);
    browser.wait_for(&["An admin has put it on hold"]);
    assert_eq!(reason(&waiting), "JobHeldAdmin");
    confirm(&browser, "Release", "can start again");
    assert_ne!(reason(&waiting), "JobHeldAdmin");
    browser.click("Jobs");
    browser.click(&tasks);
    confirm(&browser, "Cancel job", "which is 5 tasks");
    assert_eq!(head.sh("squeue -h -o %i | sort | xargs"), format!("{running} {waiting}"));

    browser.click("Nodes");
    browser.click("gpu1");
    browser.wait_for(&["2 × rtx3080", "<img src=x", &format!("job {running} for UID")]);
    browser.click("Drain");
    browser.type_text("fan <i>'s $(loud)");
    browser.click("Drain");
    browser.wait_for(&["Draining", "Unavailable"]);
    assert!(head.sh("sinfo -h -n gpu1 -o %E").ends_with(": fan <i>'s $(loud)"));
    browser.look("node");
    browser.click("Nodes");
    browser.wait_for(&["fan <i>"]);
    browser.look("nodes");
    browser.click("Cluster");
    let shown = browser.wait_for(&[
        "Checked",
        "What to do",
        "[secret]",
        "web: drain node gpu1",
        "operator on",
    ]);
    assert!(!shown.contains("SECRET"));
    browser.look("cluster");
    browser.click("up");
    browser.reload();
    browser.wait_for(&["Run of up", "gpu1"]);
    browser.look("run");
    browser.open(&format!("{}/nodes/gpu1", server.origin));
    confirm(&browser, "Resume", "Resume gpu1?");
    assert_eq!(head.sh("sinfo -h -n gpu1 -o %E"), "none");
    browser.click("Cluster");
    browser.click("Check again");
    browser.wait_until("!/fan <i>|Checking/.test(document.body.innerText)");

    // A job that only the history knows.
    plant(&head, "SELECT 900, UNIX_TIMESTAMP() - 180000, UNIX_TIMESTAMP() - 7200, 2");
    browser.click("Usage");
    browser.click("Last 7 days");
    browser.wait_for(&["96 GPU hours in all", "alice 96"]);
    browser.wait_until("document.querySelector('canvas')");
    browser.look("usage");
    browser.open(&format!("{}/jobs/900", server.origin));
    browser.wait_for(&["Job 900 Done", "Ran 2 d"]);
    browser.open(&format!("{}/jobs/999", server.origin));
    browser.wait_for(&["Slurm shows you no job 999"]);

    browser.click("Dark");
    browser.resize(380, 800);
    for (path, text) in [
        ("gpus", "87%"),
        ("jobs", "second"),
        (&format!("jobs/{running}"), "later"),
        ("nodes/gpu1", "UID"),
        ("usage", "in all"),
        ("cluster", "Checked"),
    ] {
        browser.open(&format!("{}/{path}", server.origin));
        browser.wait_for(&[text, "Light"]);
        browser.look(&format!("narrow-{}", path.replace('/', "-")));
    }
    browser.open_window(&format!("{}/jobs/{running}", server.origin));
    confirm(&browser, "Cancel job", "loses whatever it has not saved");
    browser.wait_for(&["Cancelled"]);
    assert!(lab.read("web.log").contains(&format!("web: cancel job {running}: done")));
}

fn a_cut_connection_is_shown_and_mended(lab: &Lab) {
    let [gate, head] = lab.hosts(["gate", "head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.config(&[&format!("{HEAD}, jump: gate")], "");
    lab.up();
    let mut server = serve(lab, "--port 8477");
    let browser = Browser::start(lab);
    browser.open(&server.origin);
    browser.wait_for(&["Open the whole address"]);
    browser.open(&server.url);
    let is_live = |free: &str| {
        browser.wait_for(&[free, "Live"]);
        browser.wait_until("!document.querySelector('.banner')");
    };
    is_live("1 of 1 free");

    gate.sh("systemctl stop ssh.socket ssh; pkill -u lab sshd");
    browser.wait_for(&["Not live", " s old.", "1 of 1 free"]);
    browser.look("cut");
    submit(&head, "-G 1 -t 30 -o /dev/null", "sleep 900");
    gate.sh("systemctl start ssh");
    is_live("0 of 1 free a job ends within 2");

    let silence = format!(
        "nft 'add table ip cut; add chain ip cut out {{ type filter hook output priority 0; }}; add rule ip cut out ip daddr {} drop'",
        gate.address
    );
    lab.run(&silence).succeeded();
    browser.wait_for(&["Not live", " old.", "0 of 1 free"]);
    lab.run("nft delete table ip cut").succeeded();
    is_live("0 of 1 free");

    head.sh("systemctl stop slurmctld");
    browser.wait_for(&["slurmctld is not running", "0 of 1 free"]);
    browser.reload();
    browser.wait_for(&["slurmctld is not running", "What to do"]);
    browser.look("error");
    head.sh("systemctl start slurmctld");
    is_live("0 of 1 free");
    browser.click("Usage");
    browser.wait_for(&["keeps no history of jobs"]);

    browser.click("GPUs");
    lab.run(&format!("kill -INT {}", server.process.id())).succeeded();
    assert!(server.process.wait().unwrap().success());
    browser.wait_for(&["cluster web does not answer", "0 of 1 free"]);
    let server = serve(lab, "--port 8477");
    browser.wait_for(&["is not this run's"]);
    browser.open(&server.url);
    is_live("0 of 1 free");
}

fn instances_are_shown(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    account::config(lab, &[], "job: { instance_type: m5.large, count: 1 }", "");
    cloud.cluster("up").succeeded();
    let server = WebServer::start(lab, cloud.command("exec cluster web --no-open"));
    let browser = Browser::start(lab);
    browser.open(&server.url);
    browser.wait_for(&["has no GPUs"]);
    browser.click("Cluster");
    browser.wait_for(&["region: ap-northeast-1"]);
    browser.click("Nodes");
    browser.wait_for(&["m7i-flex.large, running"]);
    browser.click("controller");
    let id = cloud.instance("controller")["InstanceId"].take();
    browser.wait_for(&[id.as_str().unwrap(), "Instance state running"]);
    cloud.cluster("stop --yes").succeeded();
    browser.wait_for(&["Instance state stopped"]);
    cloud.cluster("start").succeeded();
    browser.wait_for(&["Instance state running", "Live"]);
}

fn a_large_cluster_in_ten_tabs(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Containers);
    let group = "gpu: { instance_type: g6.12xlarge, max: 500 }";
    account::config(lab, &[], group, "users: { accounts: { alice: { uid: 2001 } } }");
    // No container has that type's hardware, so the group does without an image.
    cloud.faults(json!({ "errors": [{ "action": "ec2:RunInstances", "containing": "g6.12xlarge", "code": "InsufficientInstanceCapacity", "status": 500 }] }));
    cloud.cluster("up").succeeded();
    let controller = cloud.host("controller");
    controller.as_user(
        "seq 5000 | xargs -P 2 -I{} sbatch -Q --hold -J job-{} -G 1 -o /dev/null --wrap true",
    );
    let server = WebServer::start(lab, cloud.command("exec cluster web --no-open"));
    let browser = Browser::start(lab);
    let timed = |what: &str, limit: u64, step: &dyn Fn()| {
        let began = Instant::now();
        step();
        println!("{what}: {:.2?}", began.elapsed());
        assert!(began.elapsed() < Duration::from_secs(limit));
    };
    timed("the first screen", 2, &|| {
        browser.open(&server.url);
        browser.wait_for(&["of 2,000 free", "5,000 waiting"]);
    });
    browser.look("large");
    timed("the jobs", 4, &|| {
        browser.click("Jobs");
        browser.wait_for(&["1 to 100 of 5,000"]);
    });
    timed("sorting them by name", 1, &|| browser.click("Name"));
    timed("a search of 8 letters", 1, &|| browser.type_text("job-4321"));
    assert_eq!(first_column(&browser).split(' ').count(), 1);

    // Each round of `status` asks once for the reservations.
    let rounds = || -> u64 {
        controller
            .sh(r"sdiag | sed -n 's/.*REQUEST_RESERVATION_INFO.*count:\([0-9]*\).*/\1/p'")
            .parse()
            .unwrap()
    };
    let after_rounds = |count: u64| {
        let (began, first) = (Instant::now(), rounds());
        (1..=count).for_each(|done| wait_until("it has asked again", || rounds() >= first + done));
        let status =
            fs_err::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
        let kib = status
            .lines()
            .find_map(|it| it.strip_prefix("RssAnon:"))
            .unwrap()
            .trim()
            .trim_end_matches(" kB");
        browser.devtools("HeapProfiler.collectGarbage", &json!({}));
        let heap =
            browser.devtools("Runtime.getHeapUsage", &json!({}))["usedSize"].as_f64().unwrap();
        let measures = [
            began.elapsed().as_secs_f64() / count as f64,
            kib.parse::<f64>().unwrap() / 1024.0,
            heap / 1_048_576.0,
        ];
        println!("seconds a round, MiB of the server, MiB of a tab: {measures:.1?}");
        measures
    };
    let with_one = after_rounds(12);
    for _ in 1..10 {
        browser.open_window(&format!("{}/jobs", server.origin));
        browser.wait_for(&["of 5,000"]);
    }
    let (with_ten, later) = (after_rounds(24), after_rounds(48));
    assert!(
        with_ten[0] > with_one[0] * 0.8
            && later[1] < with_ten[1] * 1.25
            && later[2] < with_ten[2] * 1.25
    );
}
