//! What must hold for any text in a config, and for any answer of a host. The cases are seeded.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use cluster_core::{
    fixtures::*,
    spec::{self, Flags},
};
use cluster_host::{
    engine::{Manifest, Observed, Plan, ReferenceSecrets, Secrets},
    facts::{Facts, Questions},
    fixtures::*,
    resource::{Content, Resource},
};
use cluster_playbook::{
    cluster::History,
    features,
    fixtures::*,
    slurm::{self, Config, Handmade},
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::prelude::*;

/// Short, so that a fair share passes as a name, and made of what some format takes for its own.
fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = [
        "a", "b1", "lab", "x", "-", "_", ".", "/", " ", "\t", "\n", "\r", "'", "\"", "`", "$(id)",
        "\\", "#", ";", ",", "=", ":", "*", "(", ")", "[", "]", "%", "+", "@", "..", "é", "日本",
        "\u{1b}", "\u{2028}", "\u{85}",
    ];
    vec(select(pieces.to_vec()), 0..4).prop_map(|pieces| format!("a{}", pieces.concat()))
}

/// Each `@@` stands for text, inside a string in JSON's quotes.
const SLOTS: [&str; 16] = [
    r#"partitions: { "@@": {} }"#,
    r#"partitions: { p: { settings: { AllowGroups: "@@" } } }"#,
    r#"slurm: { settings: { Prolog: "/@@" } }"#,
    r#"slurm: { settings: { "@@": 1 } }"#,
    r#"packages: ["@@"]"#,
    r#"storage: { "/@@": {} }"#,
    r#"storage: { /a: { nfs: "@@:/x" } }"#,
    r#"storage: { /a: { nfs: "nas:/@@" } }"#,
    r#"users: { directory: ldap, accounts: { "@@": { sudo: true } } }"#,
    r#"users: { directory: ldap, accounts: { bob: { home: "/@@" } } }"#,
    r#"users: { accounts: { bob: { groups: ["@@"] } } }"#,
    r#"users: { directory: { uri: "ldaps://x", base: "dc=@@" } }"#,
    r#"users: { directory: { uri: "ldaps://@@", base: "dc=x" } }"#,
    r#"accounting: { database: { name: "@@" } }"#,
    r#"accounting: { database: { host: "@@", user: u, password: { env: P } } }"#,
    r#"accounting: { database: { host: h, user: "@@", password: { env: P } } }"#,
];

fn load(slot: &str, text: &str) -> Option<Spec> {
    let quoted = serde_json::json!(text).to_string();
    let more = slot.replace("@@", &quoted[1..quoted.len() - 1]);
    let config =
        format!("name: lab\nssh: {{ hosts: [{{ host: box1, roles: controller }}, box2] }}\n{more}");
    spec::load(Some(&config), "/".as_ref(), &[], &Flags::default()).spec
}

/// All that the first `count` members are given that some program will parse, as text.
fn written(spec: &Spec, facts: &[Option<Facts>], count: usize) -> Option<String> {
    let assessment = assess(spec, facts, None);
    let cluster = assessment.cluster?;
    let config = Config::new(&cluster);
    let members = assessment.members.iter().zip(facts).take(count);
    let all_resources = members.filter_map(|(node, facts)| {
        Some(features::resources_of(&cluster, &config, node.as_ref()?, facts.as_ref()?))
    });
    let text = |resource: &Resource| match resource {
        Resource::File(file) => match &file.content {
            Content::Text(text) | Content::SlurmConf(text) | Content::WithPassword(text, _) => {
                text.clone()
            }
            _ => String::new(),
        },
        Resource::Mount(it) => format!("{} {} {}", it.source, it.path, it.options),
        Resource::Packages(names) => join(names, " "),
        Resource::Membership(it) => format!("{} {}", it.person, it.group),
        Resource::HostNames(it) => format!("{}\n{}", it.own_lines.join("\n"), it.common_lines),
        Resource::DirectoryEntry(it) => {
            join(it.attributes.iter().map(|(_, value)| value).chain([&it.name]), "\n")
        }
        _ => String::new(),
    };
    Some(join(all_resources.map(|resources| join(resources.all().map(text), "\n")), "\n"))
}

/// The sections of a probe and of an observation, each with a sound answer to spoil.
fn sections() -> Vec<(&'static str, String)> {
    let plain = [
        ("os", "PRETTY_NAME=\"Ubuntu\"\nVERSION_CODENAME=noble"),
        ("hostname", "box2"),
        ("addresses", "192.168.1.2 10.0.0.1"),
        ("routes", "eno1 0001A8C0 00000000 0001 0 0 100 00FFFFFF"),
        ("cpus", "16"),
        ("memory", "MemTotal: 65536000 kB"),
        ("slurmd", "Boards=1 SocketsPerBoard=1 CoresPerSocket=8 ThreadsPerCore=2"),
        ("slurm-installed", "slurm-wlm 23.11.4"),
        ("clock", "1000"),
        ("installed", "chrony\nmysql-server"),
        ("local-users", "bob:1001:1001:/home/bob:/bin/bash"),
        ("users", "slurm:64030:64030"),
        ("groups", "bob:1001"),
        ("renumbering", "user bob 1001 1002"),
        ("nvidia-cards", "0000:01:00.0"),
        ("key-files", ".ssh/authorized_keys"),
        ("paths", "/etc/munge munge munge 700"),
        ("services", "Id=munge.service\nLoadState=loaded\nActiveState=active"),
        ("roots", "/a 755 root 0 root 0 used"),
        ("hooks", "on_node_start/ab-cd-1 succeeded a.sh"),
        ("associations", "people|bob|0|gres/gpu=2"),
        ("content /etc/hosts", "MTI3LjAuMS4xIGJveDIK"),
        ("nodes", "NodeName=a CPUAlloc=1\n State=IDLE* SlurmdStartTime=None\n   Reason=x [y]"),
        ("job RUNNING|p|a[1-2]|7|bob|0:01|None", "more"),
        ("owners", "1 1 bob"),
        ("details-1", "JobId=1 JobName=a"),
        ("1000", "Socks/Node=*\n JOB_GRES=gpu:2\n Nodes=a[1-2] GRES=gpu:2(IDX:0-1)"),
        ("clusters", "name\tid\trpc_version\nlab\t7\t10240"),
        ("last-job", "41"),
        ("slurm-conf", "NodeName=a[1-2] Weight=1\nProlog=\"/a b\""),
    ];
    let report = ("nvidia-smi", nvidia_report(&[(1, "NVIDIA GeForce RTX 3080", 0)]));
    plain.map(|(name, text)| (name, text.to_owned())).into_iter().chain([report]).collect()
}

/// Those sections, with a few stretches replaced.
fn spoilt_sections() -> impl Strategy<Value = Vec<(&'static str, String)>> {
    let numbers =
        ["", "0", "-1", "65535", "4294967295", "18446744073709551615", "-9223372036854775808"];
    let injection = "\nSlurmUser=root\n10.6.6.6 evil\n".to_owned();
    let text = prop_oneof![
        awkward_text(),
        select(numbers.to_vec()).prop_map(String::from),
        Just(injection)
    ];
    let index = any::<prop::sample::Index>;
    vec((index(), index(), 0..9_usize, text), 1..4).prop_map(|edits| {
        let mut sections = sections();
        for (which, place, length, text) in edits {
            let (_, old) = which.get_mut(&mut sections);
            let mut letters: Vec<_> = old.chars().collect();
            let start = place.index(letters.len() + 1);
            letters.splice(start..letters.len().min(start + length), text.chars());
            *old = letters.into_iter().collect();
        }
        sections
    })
}

proptest! {
    #![proptest_config(cases(3000))]

    #[test]
    fn ranges_fold_and_expand_without_loss(names in vec("[ab]{1,2}-?[019]{0,11}", 1..12)) {
        let folded = hostlist::fold(&names);
        let again: Vec<_> = hostlist::split(&folded).into_iter().flat_map(|it| hostlist::expand(it).unwrap()).collect();
        prop_assert_eq!(again, names);
    }

    /// Only Slurm's settings and a directory's base may hold more than a plain word, and none may
    /// add a line or a word to any file.
    #[test]
    fn a_configs_text_stays_text_or_is_refused(slot in select(SLOTS.to_vec()), text in awkward_text()) {
        let Some(odd) = load(slot, &text).and_then(|spec| written(&spec, &plain_boxes(2), 2)) else { return Ok(()) };
        let usual = written(&load(slot, "a").unwrap(), &plain_boxes(2), 2).unwrap();
        let lines = |all: &str| all.split(['\n', '\r']).count();
        prop_assert_eq!(lines(&odd), lines(&usual));
        if slot.contains("Prolog") || slot.contains("AllowGroups") {
            let line = odd.lines().find(|line| line.starts_with("Prolog=") || line.contains("AllowGroups=")).unwrap();
            let value = line.split_once(if slot.contains("Prolog") { "Prolog=" } else { "AllowGroups=" }).unwrap().1;
            // As Slurm reads it: up to a bare `#`, and then the quoted text or the first word.
            let value = value.replace("\\#", "\0").split('#').next().unwrap().replace('\0', "#");
            let value = value.strip_prefix('"').map_or(value.split(' ').next(), |rest| rest.split('"').next());
            prop_assert_eq!(value.unwrap().trim_start_matches('/'), &text);
        } else {
            // A path means the same without its last slash.
            prop_assert!(odd.contains(text.trim_end_matches('/')), "{text:?} was changed");
            let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./+@:=".contains(c));
            prop_assert!(is_plain || slot.contains("dc=@@"), "{text:?} passed");
        }
    }

    #[test]
    fn no_answer_makes_a_parser_panic_or_writes_another_nodes_config(sections in spoilt_sections()) {
        let sections: Vec<_> = sections.iter().map(|(name, text)| (*name, text.as_str())).collect();
        let answer = Answer::of(&sections);
        let spec = spec_with("box2", "accounting:\nstorage: { /a: {} }\nusers: { accounts: { bob: {} } }");
        slurm::parse_nodes(answer.text("nodes")).iter().for_each(|node| _ = node.health());
        let _ = (slurm::parse_jobs(&answer), slurm::holders(&slurm::parse_details(&answer)));
        let _ = Handmade::parse(answer.text("slurm-conf")).differences("");
        let _ = History::parse(&answer, &spec.name, &spec.accounting.as_ref().unwrap().database).release();
        let Ok(facts) = Facts::parse(&answer, &Questions::default(), 1000) else { return Ok(()) };

        let facts = [Some(facts_with(1, &[])), Some(facts)];
        let controller = written(&spec, &facts, 1).unwrap_or_default();
        prop_assert!(!controller.contains("SlurmUser=root") && !controller.contains("10.6.6.6 evil"));
        prop_assert!(!controller.contains(|c: char| !c.is_ascii() || (c.is_control() && c != '\n')));
        let assessment = assess(&spec, &facts, None);
        if let (Some(cluster), Some(node)) = (&assessment.cluster, &assessment.members[1]) {
            let resources = features::resources_of(cluster, &Config::new(cluster), node, facts[1].as_ref().unwrap());
            let (observed, manifest) = (Observed::parse(&answer), Manifest::new(cluster.id.clone(), spec.name.clone()));
            Plan::exactly(resources.all(), &manifest, &observed, ReferenceSecrets { controller: &observed, secrets: &Secrets::default() });
        }
    }
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn any_argument_reaches_the_shell_as_it_is(texts in vec(prop_oneof![awkward_text(), "[^\0]{0,12}"], 1..20)) {
        let script = Script::of(any_call("eval", ["show() { printf '%s\\0' \"$@\"; }"])).call(any_call("show", &texts)).to_bytes();
        let mut shell = Command::new("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(&script).unwrap();
        let shown = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
        prop_assert_eq!(shown.split_terminator('\0').collect::<Vec<_>>(), texts);
    }
}
