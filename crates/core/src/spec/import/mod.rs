//! A ParallelCluster 3 config as one of ours. Whatever is not carried over is named.

mod groups;
mod machines;
mod services;
mod source;
mod storage;
mod writer;

#[cfg(test)]
mod tests;

use std::path::Path;

use self::{
    source::{Key, Unused, Used},
    writer::Writer,
};
use super::read::{read, yaml};
use crate::model::{
    finding::{Code, Finding, Result},
    names::join,
};

/// What to do without a key, by a name in its path or under it. The first that fits counts.
const ADVICE: [(&str, &str); 22] = [
    ("FsxO", "mount OpenZFS or ONTAP with `nfs`"),
    ("KmsKeyId", "new storage is encrypted with the account's default key"),
    ("Backup", "no backups are made; turn them on in AWS Backup"),
    ("FsxLustre", "to keep this, make the file system yourself, and name it by `id`"),
    ("SpotPrice", "a spot instance can cost up to the on-demand price"),
    ("Gracetime", "a login node that is removed ends at once"),
    ("Proxy", "the nodes reach the internet without a proxy; a hook can set a proxy for apt"),
    ("PlacementGroup", "`placement_group` makes a placement group for the cluster"),
    ("InTransit", "EFS is mounted without TLS"),
    ("Dcv", "there is no remote desktop"),
    ("Image", "the nodes run Ubuntu 24.04; install further software with `packages` or a hook"),
    (".Ssh", "your own key is used: see `identity_file` and `admin_keys`"),
    ("ElasticIp", "the cluster gets a new address"),
    ("S3Access", "add this access to the role of the `instance_profile`"),
    ("InstanceRole", "name a profile with this role in `instance_profile`"),
    ("Encrypted", "new volumes are always encrypted"),
    ("EbsSettings", "see `ebs` in the manual's page on storage"),
    ("EfsSettings", "to keep this, make the file system yourself, and name it by `id`"),
    ("EphemeralVolume", "only a group has `scratch`"),
    ("OnNodeUpdated", "a hook runs again whenever it changes"),
    ("CustomSlurmSettings", "`cluster` sets this itself, or has no place for it"),
    ("CapacityType", "only the nodes above `min` can be spot instances"),
];

pub struct Imported {
    pub config: String,
    /// What was left out or changed. Those with a position are about the ParallelCluster file.
    pub findings: Vec<Finding>,
}

/// Translates the ParallelCluster config `text`. The cluster is named after `file_stem`.
pub fn import(text: &str, file_stem: &str) -> Result<Imported> {
    let (tree, used) = (yaml::parse(text)?, Used::default());
    let root = Key::root(&tree, &used);
    if !root.at("HeadNode").exists() || !root.at("Scheduling.Scheduler").is("slurm") {
        let message =
            "this is not a ParallelCluster 3 config with a `HeadNode` and `Scheduler: slurm`";
        return Err(Finding::error(Code::MissingKey, message)
            .remedy("for a config of version 2, run `pcluster3-config-converter` first"));
    }
    let mut out = Writer::default();
    out.comment("Imported from ParallelCluster. `cluster validate` checks it, and `cluster plan` changes nothing.");
    out.set("name", Some(plain_name(file_stem, 40)));
    out.section("aws", |out| machines::aws(out, root));
    out.line("");
    out.warn("the cluster gets a budget of $1000 a month; `cluster plan` shows what it needs, and `budget: none` sets no limit");
    out.line("budget: { monthly: 1000 }");
    out.section("partitions", |out| services::partitions(out, root));
    out.section("slurm", |out| services::slurm(out, root));
    out.section("storage", |out| storage::storage(out, root));
    let database = root.at("Scheduling.SlurmSettings.Database");
    out.section("accounting", |out| {
        out.section("database", |out| services::database(out, database))
    });
    let service = root.at("DirectoryService");
    out.section("users", |out| out.section("directory", |out| services::directory(out, service)));
    out.section("hooks", |out| services::hooks(out, root));

    if out.text.contains("\nhooks:\n") {
        out.comment("These scripts will not find /etc/parallelcluster or /opt/slurm.");
    }

    let mut findings = mark_unfinished(&mut out.text);
    let warnings = indexmap::IndexSet::<_>::from_iter(std::mem::take(&mut out.warnings));
    findings.extend(warnings.into_iter().map(|it| Finding::warning(Code::ImportDiffers, it)));
    let unused = root.unused("");
    if !unused.is_empty() {
        out.line("");
        out.comment("Not carried over:");
    }
    for Unused { path, position, inside } in unused {
        let inside =
            if inside.is_empty() { String::new() } else { format!(" ({})", join(inside, ", ")) };
        let advice = ADVICE
            .iter()
            .find(|(part, _)| format!("{path}{inside}").contains(part))
            .map(|(_, advice)| *advice);
        out.comment(&format!(
            "- {path}{inside}{}",
            advice.map(|it| format!(": {it}")).unwrap_or_default()
        ));
        let mut finding =
            Finding::warning(Code::NotImported, format!("`{path}`{inside} is not carried over"))
                .at(position);
        finding.remedy = advice.map(str::to_owned);
        findings.push(finding);
    }
    Ok(Imported { config: out.text, findings })
}

/// Puts a comment on each line that has a placeholder, or anything else that `validate` refuses.
fn mark_unfinished(config: &mut String) -> Vec<Finding> {
    let mut errors = read(Some(config), Path::new(""), &[], None).findings;
    errors.retain(Finding::is_error);
    let (mut marked, mut findings) = (String::new(), Vec::new());
    for (line, number) in config.lines().zip(1..) {
        let error = errors.iter().find(|it| it.position.is_some_and(|at| at.line == number));
        let is_placeholder =
            ["${", "\"{", "{{", "\"<", "YOUR-REGION"].iter().any(|start| line.contains(start));
        let task = match error {
            _ if is_placeholder => Some("fill in the placeholder".to_owned()),
            error => error.map(|it| it.message.replace(char::is_control, " ")),
        };
        marked += line;
        if let Some(task) = task {
            marked += &format!("  # CHANGE THIS: {task}");
            findings.push(Finding::warning(
                Code::Placeholder,
                format!("line {number} of the result needs a change: {task}"),
            ));
        }
        marked.push('\n');
    }
    *config = marked;
    findings
}

/// Lower-case letters, digits and `-`.
fn plain_name(text: &str, most: usize) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = join(words, "-").to_lowercase().chars().take(most).collect();
    if name.is_empty() { "imported".into() } else { name.trim_end_matches('-').into() }
}
