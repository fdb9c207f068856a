//! From the config file, variables and flags to a [`Spec`].

mod accounting;
mod alerts;
mod aws;
mod aws_groups;
mod backups;
mod budget;
mod hosts;
mod hybrid;
pub(super) mod layers;
mod lustre;
mod mail;
mod outside;
pub(super) mod reader;
mod site;
mod storage;
mod users;
pub(super) mod yaml;

use std::path::Path;

use indexmap::IndexMap;

use self::{
    reader::{Reader, Section, items},
    storage::Setting,
    yaml::{Node, Value},
};
use super::{
    AwsSpec, Backend, Flags, Host, Login, Partition, PinnedIds, Settings, SlurmSpec, Source, Spec,
    SshSpec,
    places::Places,
    preemption,
    settings::{OWNED_BY_CLUSTER, OWNED_IF_ELASTIC, OWNED_IN_PARTITION},
};
use crate::model::{
    finding::{Code, Finding},
    names::{HostPath, PartitionName, fixed},
};

pub const MAX_CONFIG_BYTES: u64 = 4 << 20;
const NO_BUDGET: &str = "none";
const NAME_WITHOUT_FILE: &str = "cluster";

pub struct Loaded {
    /// The config. `None` if any finding is an error.
    pub spec: Option<Spec>,
    pub findings: Vec<Finding>,
}

/// Reads `text`, the config file if there is one, which lies in the directory `base`.
pub fn load(text: Option<&str>, base: &Path, hosts: &[Login], flags: &Flags) -> Loaded {
    let mut reader = Reader::new(base);
    reader.is_reserved = flags.is_reserved;
    let mut loaded = read_with(reader, text, hosts, flags.backend);
    if let Some(spec) = &mut loaded.spec {
        match layers::connection(&spec.ssh.connection, flags) {
            Ok(connection) => spec.ssh.connection = connection,
            Err(finding) => return Loaded { spec: None, findings: vec![finding] },
        }
    }
    loaded
}

/// Reads the config that a record holds. Fails with the errors in it.
pub fn from_record(config: &serde_json::Value) -> Result<Spec, Vec<Finding>> {
    let mut reader = Reader::new(Path::new(""));
    reader.is_record = true;
    let Loaded { spec, mut findings } = read_with(reader, Some(&config.to_string()), &[], None);
    findings.retain(Finding::is_error);
    // The record is no file that a finding could point into.
    spec.map(|spec| Spec { places: Places::default(), ..spec }).ok_or(findings)
}

pub(in crate::spec) fn read(
    text: Option<&str>,
    base: &Path,
    named: &[Login],
    flag: Option<Backend>,
) -> Loaded {
    read_with(Reader::new(base), text, named, flag)
}

fn read_with(
    mut reader: Reader,
    text: Option<&str>,
    named: &[Login],
    flag: Option<Backend>,
) -> Loaded {
    let root = match text.map(yaml::parse).transpose() {
        Ok(root) => root,
        Err(finding) => return Loaded { spec: None, findings: vec![finding] },
    };
    let spec = match &root {
        Some(node) if !matches!(node.value, Value::Map(_)) => {
            let finding = Finding::error(Code::MissingKey, "the file has no `key: value` lines");
            reader.report(node, finding.remedy("`cluster init` writes a file to start from"));
            None
        }
        _ => reader
            .section(root.as_ref(), |reader, top| spec(reader, top, root.as_ref(), named, flag)),
    };
    let mut findings = reader.findings;
    findings.sort_by_key(|finding| finding.position);
    findings.dedup();
    Loaded { spec: spec.filter(|_| !findings.iter().any(Finding::is_error)), findings }
}

fn spec(
    reader: &mut Reader,
    top: &mut Section,
    root: Option<&Node>,
    named: &[Login],
    flag: Option<Backend>,
) -> Option<Spec> {
    let name_node = top.get("name");
    let name = match (root, name_node) {
        (None, _) => Some(fixed(NAME_WITHOUT_FILE)),
        (Some(root), None) => {
            if !top.has_slip_for("name") {
                let finding = Finding::error(Code::MissingKey, "the cluster has no `name`");
                reader.report(root, finding.remedy("add a line such as `name: lab`"));
            }
            None
        }
        (Some(_), Some(_)) => reader.parse(name_node),
    };
    let has_accounting = top.entry("accounting").is_some();
    let partitions = partitions(reader, top.get("partitions"), has_accounting);

    // Both sections are checked, and only the chosen one is kept.
    let backend = backend(reader, top, root, named, flag);
    let mut ssh = hosts::ssh(reader, top.get("ssh"), &partitions, named);
    let is_hybrid = backend == Backend::Hybrid;
    let mut aws = top.get("aws").and_then(|node| {
        // A lab that has left the cloud may keep the section that it had as a hybrid cluster.
        let is_set_aside = backend == Backend::Ssh && !has_key(node, "controller");
        aws::aws(reader, node, &partitions, is_hybrid || is_set_aside)
    });
    let nodes = match backend {
        Backend::Ssh | Backend::Hybrid => {
            aws = aws.filter(|_| is_hybrid);
            named.is_empty().then(|| ssh.hosts.iter().filter_map(Host::node_name).collect())
        }
        Backend::Aws => {
            ssh = SshSpec::default();
            let names = |aws: &AwsSpec| aws.nodes().into_iter().map(|node| node.name).collect();
            aws.as_ref().filter(|_| !reader.findings.iter().any(Finding::is_error)).map(names)
        }
    };
    // A host that is given by its address has a name that only the machine knows.
    let names: Option<Vec<_>> =
        nodes.clone().filter(|_| ssh.hosts.iter().all(|it| it.node_name().is_some()));
    let backups = top.entry("backups").map(|entry| entry.value);
    let backups = backups.map(|node| backups::backups(reader, node, names.as_deref()));
    let mut storage = storage::storage(reader, top.get("storage"), &Setting { backend, nodes });
    let gains_homes =
        backend == Backend::Aws && !reader.is_record && storage::share_homes(&mut storage);
    if let Some((aws, node)) = aws.as_ref().zip(top.get("storage").or(top.get("aws"))) {
        aws_groups::check_scratch(reader, node, aws, &storage);
    }

    let groups = aws.iter().flat_map(|aws| aws.groups.values());
    let for_elastic = groups.filter_map(|it| it.elastic.as_ref().map(|_| OWNED_IF_ELASTIC)).next();
    let owned = [OWNED_BY_CLUSTER, for_elastic.unwrap_or_default()].concat();
    let slurm = reader.section(top.get("slurm"), |reader, slurm| SlurmSpec {
        isolation: reader.parse(slurm.get("isolation")).unwrap_or_default(),
        settings: settings(reader, slurm.get("settings"), &owned),
    });
    let ids = ids(reader, top.get("ids"));
    let packages = reader.list(top.get("packages"));
    let mut users = users::users(reader, top.get("users"), slurm.isolation, has_accounting);
    if gains_homes && storage.contains_key(&fixed::<HostPath>("/shared")) {
        // People's homes stay where they are without a share of /home.
        users.home.get_or_insert_with(|| fixed("/shared/home"));
    }
    let health = top.get("health").is_none_or(|node| reader.flag(Some(node)));
    // With nothing after it, it means the same as `accounting: {}`.
    let accounting = top.entry("accounting").map(|entry| entry.value);
    let accounting = accounting.map(|node| accounting::accounting(reader, node, &slurm.settings));
    let limits = accounting::limits(reader, top.get("limits"), has_accounting);
    let files = site::files(reader, top.get("files"), &storage);
    let hooks = site::hooks(reader, top.get("hooks"));
    let mail = top.get("mail").and_then(|node| mail::mail(reader, node));
    let alerts = alerts::alerts(reader, top.get("alerts"));
    let budget_node = top.entry("budget").map(|entry| entry.value);
    let is_none =
        |node: &&Node| matches!(&node.value, Value::Text(it) if it.eq_ignore_ascii_case(NO_BUDGET));
    let no_budget = budget_node.filter(is_none).and(aws.as_ref()).map(|_| NO_BUDGET);
    let budget_node = budget_node.filter(|it| !is_none(it));
    let mut budget = budget_node.and_then(|node| budget::budget(reader, node));
    if let Some((node, both)) = budget_node.zip(budget.as_ref().zip(aws.as_ref())) {
        budget::require_time_limits(reader, node, both, &partitions);
    } else if let Some(node) = budget_node.filter(|_| top.get("aws").is_none()) {
        reader.invalid(node, "a `budget` limits what AWS costs, and there is no `aws` section");
    }
    // It goes with the section that it is for.
    budget = budget.filter(|_| aws.is_some());
    let binary = reader.path(top.get("binary"));
    let source = match (root, named) {
        (None, _) => Source::HostsFlag,
        (Some(_), []) => Source::File,
        (Some(_), _) => Source::FileAndHostsFlag,
    };
    let spec = Spec {
        name: name?,
        stated_backend: is_hybrid.then_some(backend),
        ssh,
        aws,
        partitions,
        slurm,
        ids,
        storage,
        packages,
        users,
        accounting,
        limits,
        files,
        hooks,
        backups,
        health,
        mail,
        alerts,
        budget,
        no_budget,
        binary,
        source,
        scope: super::Scope::default(),
        places: Places::new(root, std::mem::take(&mut reader.hosts)),
    };
    if is_hybrid && !reader.findings.iter().any(Finding::is_error) {
        reader.findings.extend(hybrid::conflicts(&spec));
    }
    Some(spec)
}

fn has_key(node: &Node, name: &str) -> bool {
    let is_it = |(key, _): &(Node, Node)| matches!(&key.value, Value::Text(text) if text == name);
    matches!(&node.value, Value::Map(pairs) if pairs.iter().any(is_it))
}

/// The flag decides, then the key, then which section there is.
fn backend(
    reader: &mut Reader,
    top: &mut Section,
    root: Option<&Node>,
    named: &[Login],
    flag: Option<Backend>,
) -> Backend {
    let in_file = reader.parse(top.get("backend"));
    let (ssh, aws) = (top.get("ssh"), top.get("aws"));
    let chosen = flag.or(in_file).or((!named.is_empty()).then_some(Backend::Ssh));
    let backend = chosen.unwrap_or(if aws.is_some() { Backend::Aws } else { Backend::Ssh });
    let (code, message, remedy) = match (backend, ssh, aws) {
        (Backend::Aws, ..) if !named.is_empty() => (
            Code::Usage,
            "`--hosts` is for the backend `ssh`",
            "add `--backend ssh`, or leave `--hosts` out",
        ),
        (_, Some(_), Some(_)) if chosen.is_none() && top.get("backend").is_none() => (
            Code::MissingKey,
            "there is both an `ssh` and an `aws` section",
            "choose with `--backend`, or add a line such as `backend: ssh`; `backend: hybrid` uses both",
        ),
        (Backend::Ssh | Backend::Hybrid, None, _)
            if named.is_empty() && !top.has_slip_for("ssh") =>
        {
            (
                Code::MissingKey,
                "there is no `ssh` section",
                "list the machines under `ssh:` and `hosts:`",
            )
        }
        (Backend::Aws | Backend::Hybrid, _, None) if !top.has_slip_for("aws") => (
            Code::MissingKey,
            "there is no `aws` section",
            "`cluster init --backend aws -c FILE` writes a config to start from",
        ),
        _ => return backend,
    };
    let mut finding = Finding::error(code, message).remedy(remedy);
    finding.position = root.filter(|_| code != Code::Usage).map(|root| root.position);
    reader.findings.push(finding);
    backend
}

fn partitions(
    reader: &mut Reader,
    node: Option<&Node>,
    has_accounting: bool,
) -> IndexMap<PartitionName, Partition> {
    let mut partitions = IndexMap::<PartitionName, Partition>::new();
    let entries = reader.entries(node);
    for entry in &entries {
        let name = reader.parse(Some(entry.key_node));
        let partition = reader.section(Some(entry.value), |reader, keys| Partition {
            default: reader.flag(keys.get("default")),
            max_time: reader.parse(keys.get("max_time")),
            gpus_per_user: accounting::gpu_limit(reader, keys.get("gpus_per_user"), has_accounting),
            preempts: reader.list(keys.get("preempts")),
            settings: settings(reader, keys.get("settings"), OWNED_IN_PARTITION),
        });
        if partition.default
            && let Some((other, _)) = partitions.iter().find(|(_, other)| other.default)
        {
            reader.invalid(entry.key_node, format!("`{other}` is the default partition already"));
        }
        if partition.gpus_per_user.is_some() && partition.settings.get("QOS").is_some() {
            reader.invalid(
                entry.key_node,
                "`gpus_per_user` uses a Slurm QOS, and a partition can have only one QOS",
            );
        }
        partitions.extend(name.map(|name| (name, partition)));
    }
    for entry in &entries {
        if let Some(mistake) =
            entry.key.parse().ok().and_then(|name| preemption::mistake(&partitions, &name))
        {
            reader.invalid(entry.key_node, mistake);
        }
    }
    partitions
}

fn settings(reader: &mut Reader, node: Option<&Node>, owned: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    for entry in reader.entries(node) {
        let parts = items(Some(entry.value)).iter().map(|item| reader.text(item));
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else { continue };
        if let Err(message) = settings.insert(entry.key, parts.join(","), owned) {
            reader.invalid(entry.key_node, message);
        }
    }
    settings
}

fn ids(reader: &mut Reader, node: Option<&Node>) -> PinnedIds {
    let ids = reader.section(node, |reader, ids| PinnedIds {
        slurm: reader.parse(ids.get("slurm")),
        munge: reader.parse(ids.get("munge")),
    });
    if let Some(node) = node.filter(|_| ids.slurm.is_some() && ids.slurm == ids.munge) {
        reader.invalid(node, "`slurm` and `munge` need different ids");
    }
    ids
}
