//! What a few varied clusters get, as snapshots. `UPDATE_EXPECT=1` rewrites them.

use std::fmt::Write as _;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::fixtures::{SSH_KEY, spec_with};
use cluster_host::{
    fixtures::{facts_with, nvidia_report},
    resource::{Content, File, Resource},
    script::CALLS,
};
use cluster_playbook::{
    features::resources_of,
    fixtures::{assess, lacks_reservation},
    slurm::Config,
};
use expect_test::expect_file;
use regex_lite::Regex;

use super::{
    faults::{bare_lab, down, lab, up},
    harness::{AdminDirectory, Command},
    link::HOST_KEY,
    world::World,
};
use crate::prelude::*;

/// A file's text, less the shell functions that are copied into it.
fn shown(bytes: &[u8]) -> String {
    let Ok(text) = str::from_utf8(bytes) else { return "  | (binary)\n".into() };
    let text = match text.split_once(CALLS) {
        Some((_, calls)) => calls,
        None if text.starts_with("#!") && text.lines().count() > 5 => "(a program)",
        None if text.starts_with('{') => "(JSON)",
        None => text,
    };
    text.lines().map(|line| format!("  | {line}").trim_end().to_owned() + "\n").collect()
}

fn check(name: &str, text: &str) {
    // A backup's name has the first eight digits of the cluster's id.
    let random = Regex::new("[0-9a-f]{16,}|state-lab lab [0-9a-f]{8}").unwrap();
    expect_file![format!("../../snapshots/{name}.txt")].assert_eq(&random.replace_all(text, "HEX"));
}

/// Pins the resources of a controller that computes, a compute node with cards, and a login node.
fn pin_resources(name: &str, more: &str) {
    let spec = spec_with("box2, {host: box3, roles: login}", more);
    let cards = nvidia_report(&[(1, "NVIDIA A100", 0), (2, "NVIDIA A100", 1)]);
    let traits = ("traits", "systemd apt sshd-drop-ins ufw needrestart");
    let key_files = ("key-files", ".ssh/authorized_keys");
    let facts = [
        Some(facts_with(1, &[traits, key_files])),
        Some(facts_with(2, &[("nvidia-smi", &cards), key_files])),
        Some(facts_with(3, &[key_files])),
    ];
    let assessment = assess(&spec, &facts, None);
    let cluster = assessment.cluster.unwrap_or_else(|| panic!("{:?}", assessment.findings));
    let (config, mut text) = (Config::new(&cluster), String::new());
    for (node, facts) in assessment.members.iter().flatten().zip(facts.iter().flatten()) {
        let resources = resources_of(&cluster, &config, node, facts);
        writeln!(text, "# {}, {} in the first round", node.name, resources.prepare.len()).unwrap();
        for resource in resources.all() {
            let Resource::File(File { path, content, access, restarts }) = resource else {
                writeln!(text, "{resource:?}").unwrap();
                continue;
            };
            writeln!(text, "{path} {} {:o} {restarts:?}", access.owner, access.mode).unwrap();
            text += &match content {
                Content::Text(it) | Content::SlurmConf(it) => shown(it.as_bytes()),
                Content::Bytes(bytes) => shown(bytes),
                Content::Secret(name) => format!("  {name:?}\n"),
                Content::WithPassword(it, name) => {
                    format!("{}  {}\n", shown(it.as_bytes()), name.0)
                }
            };
        }
    }
    check(name, &text);
}

#[test]
fn a_lab_with_its_own_services() {
    pin_resources(
        "own-services",
        "storage: { /home: {}, /nas: { nfs: 'nas:/x' } }
users: { directory: ldap, compute_login: in-job, accounts: { ada: { sudo: true, email: ada@example.org, groups: vision }, ben: { locked: true } } }
accounting: {}
limits: { gpus_per_user: 1 }
backups: { to: box3 }
mail: { relay: 'smtp.example.org:587', from: lab@example.org, user: lab, password: { env: P } }
alerts: { webhook: { env: W }, heartbeat: { env: H } }
packages: [make]",
    );
}

#[test]
fn a_lab_with_outside_services() {
    pin_resources(
        "outside-services",
        "users: { compute_login: with-job, directory: { uri: 'ldaps://ldap.example.org', base: 'dc=example', bind_dn: 'cn=x', bind_password: { env: P }, access_filter: '(a=b)' } }
accounting: { database: { host: db.example.org, user: slurm, password: { env: P } } }
health: false",
    );
}

/// Adds the calls that `command` sends to `text`, and returns the world after it.
fn trace(text: &mut String, world: &World, spec: &Spec, command: impl Command) -> World {
    let (run, report) = world.run(spec, &command, None);
    writeln!(text, "# {:?}", report.unwrap().outcome).unwrap();
    for (host, call) in &run.calls {
        let words = [vec![call.function()], call.arguments()].concat();
        // The gateway gets none of a site's files.
        if words[0] == "manage_file" && host != "gateway" {
            let path: HostPath = built_in(words[1]);
            assert!(
                spec.files.contains_key(&path) || !lacks_reservation(&path),
                "no feature has {path} in `paths`"
            );
        }
        match words[0] {
            "use_content" => *text += &shown(&BASE64.decode(words[1]).unwrap()),
            "step" | "hold_lock" => {}
            _ => {
                let words = words.iter().map(|it| if it.contains('\n') { "(lines)" } else { it });
                writeln!(text, "{host}: {}", Vec::from_iter(words).join(" ").trim_end()).unwrap();
            }
        }
    }
    run.world
}

fn pin_life(name: &str, world: &World, spec: &Spec) {
    let mut text = String::new();
    let world = trace(&mut text, world, spec, up);
    let world = trace(&mut text, &world, spec, up);
    trace(&mut text, &world, spec, down);
    check(name, &text);
}

#[test]
fn a_lab_from_up_to_down() {
    let directory = AdminDirectory::new();
    let more = "storage: { /shared: {} }\nusers: { accounts: { bob: { groups: vision } } }
files: { /etc/motd: { source: motd } }
hooks: { on_node_start: hook.sh, on_node_configured: { script: hook.sh, run: every_boot } }";
    pin_life("lab", &bare_lab(), &lab(&directory, 1, more));
}

#[test]
fn a_cloud_from_up_to_down() {
    let directory = AdminDirectory::new();
    let spec = directory.spec(
        "name: lab\nbinary: cluster\nbudget: { monthly: 900 }
aws:
  region: us-east-1
  ssh_allowed_cidrs: [203.0.113.0/24]
  cloudwatch_logs: {}
  controller: { instance_type: m7i.large }
  groups: { fixed: { instance_type: m7i.large, count: 1 }, cpu: { instance_type: m7i.large, max: 1, spot: true } }",
    );
    pin_life("cloud", &World::default(), &spec);
}

#[test]
fn a_hybrid_cluster_from_up_to_down() {
    let (directory, mut world) = (AdminDirectory::new(), bare_lab());
    world.machine("head").write(HOST_KEY, SSH_KEY);
    pin_life("hybrid", &world, &super::hybrid::hybrid(&directory, 1));
}
