//! Every config in the manual and among the examples is valid, and every link leads somewhere.

#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use cluster_core::spec::{self, Flags};

const SSH: &str = "ssh: { hosts: [{ host: head, roles: controller }, gpu1] }\n";
const AWS: &str = "aws:\n  region: us-east-1\n  ssh_allowed_cidrs: [203.0.113.0/24]\n  \
    controller: { instance_type: m7i.large }\n  groups: { cpu: { instance_type: m7i.large, count: 1 } }\n";

fn files(directory: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries = fs_err::read_dir(Path::new("../..").join(directory)).unwrap();
    let paths = entries
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == extension));
    paths.map(|path| (path.clone(), fs_err::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [files("docs", "md"), files("", "md")].concat()
}

/// A piece of a config gets the keys that any needs.
fn completed(piece: &str) -> String {
    match piece {
        _ if piece.lines().any(|line| line.starts_with("name:")) => piece.into(),
        _ if piece.starts_with("aws:\n") => {
            let usual = AWS.split_inclusive('\n');
            let usual: String = usual
                .filter(|line| !line.contains("groups:") || !piece.contains("  groups:"))
                .collect();
            format!("name: x\n{}", piece.replacen("aws:\n", &usual, 1))
        }
        _ if piece.contains("lustre:") => format!("name: x\n{AWS}{piece}"),
        _ => format!("name: x\n{SSH}{piece}"),
    }
}

#[test]
fn every_config_is_valid() {
    let mut configs = files("examples", "yaml");
    for (path, text) in pages() {
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        configs.extend(blocks.map(|block| (path.clone(), completed(block))));
    }
    assert!(configs.len() > 15);
    for (path, text) in configs {
        let loaded = spec::load(Some(&text), "/".as_ref(), &[], &Flags::default());
        assert!(loaded.spec.is_some(), "{}: {:?}\n{text}", path.display(), loaded.findings);
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (path, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|it| !it.starts_with("https://")) {
            let (file, part) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(file.exists(), "{}: {target}", path.display());
            let page = fs_err::read_to_string(file).unwrap_or_default();
            let mut headings = page.lines().filter_map(|line| {
                line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ')
            });
            assert!(
                part.is_empty() || headings.any(|it| anchor(it) == part),
                "{}: {target}",
                path.display()
            );
        }
    }
}

#[test]
fn every_finding_code_is_explained() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    let source =
        include_str!("../../core/src/model/code.rs").split("pub enum Code {").nth(1).unwrap();
    let variants =
        source.split('}').next().unwrap().lines().filter_map(|line| line.trim().strip_suffix(','));
    for variant in variants.filter(|it| !it.starts_with("//")) {
        let dashed =
            |c: char| if c.is_uppercase() { format!("-{}", c.to_lowercase()) } else { c.into() };
        let code: String = variant.chars().map(dashed).collect();
        assert!(manual.contains(&format!("`{}`", &code[1..])), "{code}");
    }
}
