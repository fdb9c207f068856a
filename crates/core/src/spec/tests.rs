use super::{read::read, *};
use crate::fixtures::spec_with;

const EXAMPLE: &str = include_str!("../../../../examples/every-key.yaml");

fn spec(text: &str) -> Spec {
    let loaded = read(Some(text), "/configs".as_ref(), &[], None);
    loaded.spec.unwrap_or_else(|| panic!("{:?}", loaded.findings))
}

/// Each is "line:column code: message (remedy)".
fn findings(text: &str) -> Vec<String> {
    let describe = |finding: crate::finding::Finding| {
        let at = finding.position.unwrap();
        let remedy = finding.remedy.map(|remedy| format!(" ({remedy})")).unwrap_or_default();
        format!("{}:{} {}: {}{remedy}", at.line, at.column, finding.code, finding.message)
    };
    read(Some(text), "".as_ref(), &[], None).findings.into_iter().map(describe).collect()
}

#[track_caller]
fn assert_refused(more: &str, words: &str) {
    let found = findings(&format!(
        "name: lab\nssh:\n  hosts:\n  - {{host: a, roles: [controller, compute]}}\n{more}"
    ));
    assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
}

#[test]
fn the_examples_are_valid() {
    assert_eq!(spec(include_str!("../../../../examples/lab.yaml")).ssh.hosts.len(), 3);
    let labels: Vec<_> = spec(EXAMPLE).ssh.hosts.iter().map(Host::label).collect();
    assert_eq!(labels, ["head", "node01", "node02", "node03", "visitor", "desk1"]);
}

#[test]
fn the_record_keeps_all_but_the_admins_own_connection() {
    let mut original = spec(EXAMPLE);
    let reread = from_record(&serde_json::json!(original)).unwrap();
    original.ssh.connection = Connection::default();
    assert_eq!(reread, original);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let windows = format!("\u{feff}# 研究室\r\n{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(spec(&windows), spec(EXAMPLE));
}

#[test]
fn values_stay_as_written() {
    let spec = spec_with(
        "{host: no, features: [1.10, 0x10, true]}",
        "slurm: {settings: {A: 010, B: [x, 2], C: NO}}",
    );
    assert_eq!(crate::names::join(&spec.ssh.hosts[1].features, " "), "1.10 0x10 true");
    assert_eq!(
        spec.slurm.settings.iter().collect::<Vec<_>>(),
        [("A", "010"), ("B", "x,2"), ("C", "NO")]
    );
}

#[test]
fn anchors_and_merges_work() {
    let spec = spec_with("&x {host: b, reserved_cores: 02}, {<<: *x, host: c}", "");
    assert_eq!((spec.ssh.hosts[2].label().as_str(), spec.ssh.hosts[2].reserved_cores), ("c", 2));
}

#[test]
fn every_mistake_is_reported_in_one_pass() {
    let text = "name: My Lab\nssh:\n  prot: 22\n  hosts:\n    - host: a\n      roles: [controler]\n      \
        reserved_memory: 8\nhooks: {}\n";
    assert_eq!(
        findings(text),
        [
            "1:7 invalid-value: `My Lab` is not a cluster name: use up to 40 lower-case letters, digits, `-` and `_`",
            "3:3 unknown-key: unknown key `prot` (did you mean `port`?)",
            "6:15 invalid-value: `controler` is not one of controller, compute, login; did you mean `controller`?",
            "7:24 invalid-value: the size `8` has no unit: write `8GiB` or `8MiB`",
            "8:1 not-supported-yet: `hooks` is not supported by this version (remove the `hooks` section)",
        ]
    );
}

#[test]
fn mistakes_name_their_cause() {
    assert_refused("  - a.local\n", "two hosts would be named `a`");
    assert_refused("  - {host: b, roles: controller}\n", "second controller");
    assert_refused("  - {host: 'g[1-2]', address: 10.0.0.1}\n", "two hosts have the address");
    assert_refused("  - g[1-10000]\n", "at most 10000 hosts");
    assert_refused("  - roles: [login]\n", "no `host`");
    assert_refused("  - {host: g[1-2]}\n", "in quotes");
    assert_refused("  gpu_driver: install\n", "not-supported-yet");
    assert_refused("partitions:\n\ta: {}\n", "tabs");
    assert_refused(
        "partitions: {a: {default: true}, b: {default: true}}",
        "default partition already",
    );
    assert_refused("partitions: {a: {settings: {nodes: b}}}", "a host's `partitions`");
    assert_refused("slurm: {settings: {slurmuser: root}}", "`SlurmUser` can't be set");
    assert_refused("slurm: {settings: {A: \"1\\nSlurmUser=root\"}}", "one line");
    assert_refused("slurm: {settings: {A: 1, a: 2}}", "set twice");
    assert_refused("ids: {slurm: 0}", "not an id");
    assert_refused("packages: [make gcc]", "one package per item");
    assert_refused("```\n", "remove the ``` lines");
    assert!(
        findings("name:\u{a0}a\nssh: b").concat().contains("line 1 has a wide or non-breaking")
    );
    assert_refused("name: other", "config-syntax");
    assert!(findings("").concat().contains("cluster init"));
    assert!(
        findings("name: lab\nssh: {hosts: [a]}").concat().contains("no host is the controller")
    );
}

#[test]
fn nested_aliases_can_not_blow_up() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let found =
        read(Some(&format!("a0: &a0 [x]\n{}", levels.collect::<String>())), "".as_ref(), &[], None)
            .findings;
    assert_eq!(
        found.iter().map(|finding| finding.code.to_string()).collect::<Vec<_>>(),
        ["config-syntax"]
    );
}

#[test]
fn the_hosts_flag_adds_to_the_record_and_changes_nothing_else() {
    let recorded =
        spec_with("{host: b.local, user: ann, gpus: {exclude: [0]}}, c", "packages: [make]");
    let named = ["10.0.0.1", "b", "d"].map(|text| text.parse().unwrap());
    let spec = read(None, "".as_ref(), &named, None).spec.unwrap().completed_by(&recorded);
    let hosts: Vec<_> =
        spec.ssh.hosts.iter().map(|host| format!("{} at {}", host.label(), host.login)).collect();
    assert_eq!(hosts, ["box1 at 10.0.0.1", "b at b", "c at c", "d at d"]);
    assert_eq!((&spec.name, &spec.packages), (&recorded.name, &recorded.packages));
    assert_eq!(spec.ssh.hosts[1].gpus, recorded.ssh.hosts[1].gpus);
    assert_eq!(spec.ssh.hosts[1].login.user, recorded.ssh.hosts[1].login.user);
}
