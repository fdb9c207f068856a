//! The config, once it has been read and found valid.
//!
//! These types serialise in the shape of the config file. That is how the record stores them, so
//! one reader serves both, and the keys that users rely on are the only format to keep.

mod accounting;
mod alerts;
mod aws;
mod backups;
mod budget;
mod elastic;
mod host;
mod hybrid;
mod import;
pub mod inputs;
pub mod instance;
mod keys;
mod login_limits;
mod lustre;
mod mail;
mod outside;
mod partitions;
mod places;
mod pools;
pub mod preemption;
mod quota;
mod read;
mod service_accounts;
mod settings;
mod site;
mod snapshots;
mod ssh;
mod storage;
mod switch;
pub mod text;
mod urls;
mod users;

#[cfg(test)]
mod hybrid_tests;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use self::{
    places::Places,
    read::{Node, Reader, Section, Value},
    settings::{OWNED_BY_CLUSTER, OWNED_IF_ELASTIC},
};
use crate::model::{
    finding::{Code, Finding},
    names::{ClusterName, HostPath, PackageName, PartitionName, built_in},
};

pub use self::{
    accounting::{
        Accounting, Database, DatabaseName, DatabaseServer, DatabaseUser, JobCount, Limits,
    },
    alerts::{AlertUrl, Alerts, SecretUrl},
    aws::{
        AwsNode, AwsSpec, BucketAccess, BucketPath, CONTROLLER_NAME, CapacityReservation,
        Controller, FileSystemId, FirstInstance, Group, GroupName, ImageId, InstanceType,
        KeySource, Life, MachineSpec, PolicyArn, PrefixListId, ProfileName, Region,
        SecurityGroupId, SnapshotId, SshSource, SubnetId, TagKey, TagValue, VolumeId, VpcId, Zone,
    },
    backups::{Backups, Recipient, Schedule},
    budget::{
        AtLimit, Budget, Channel, LOGS_PRICE, MONTHLY_LOGS_GIB, OwnPrice, PRICE_NAMES,
        TRAFFIC_PRICE, ZONE_TRAFFIC_PRICE, rate_of,
    },
    elastic::{CloudWatchLogs, Elastic, Retention},
    host::{GpuSelector, GpuTypes, Gpus, Host, Login, PciAddress, Role, Route, SiteId},
    hybrid::{GATEWAY_NAME, GatewaySpec, Link, Site},
    import::{Imported, import},
    keys::{reference, schema},
    login_limits::LoginLimits,
    lustre::{Lustre, LustreLocation, LustrePath, LustreType, S3Directory, S3Link},
    mail::{Contact, EmailAddress, Mail, MailRelay, MailUser},
    outside::{HttpsUrl, Location, PasswordSource, S3Url, SecretArn, VariableName},
    partitions::Partition,
    pools::PoolNode,
    quota::Quota,
    read::{Loaded, MAX_CONFIG_BYTES, from_record, layers::Flags, load},
    service_accounts::{AccountId, PinnedIds, ServiceAccount, ServiceIds},
    settings::{Settings, SlurmSpec},
    site::{Hook, HookPhase, HookRun, Hooks, SiteFile, Timeout},
    snapshots::{KeptDays, Snapshots},
    ssh::{Connection, SshSpec},
    storage::{Backing, Days, Ebs, Efs, Mode, NfsLocation, Owner, Share, VolumeType},
    urls::{mask_url_paths, mask_urls},
    users::{
        AccountName, ComputeLogin, DistinguishedName, LdapFilter, LdapSchema, LdapUri,
        OutsideDirectory, Person, PersonId, PersonKey, UserDirectory, Users,
    },
};

/// The sections that can have a URL.
pub const SECTIONS_WITH_URLS: [&str; 6] =
    ["alerts", "hooks", "files", "users", "accounting", "mail"];
const NO_BUDGET: &str = "none";
const NAME_WITHOUT_FILE: &str = "cluster";

/// Defines an enum whose values are written as fixed words.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::spec::not_one_of(text, &[$($word),+])),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}
use keywords;

fn not_one_of(text: &str, words: &[&str]) -> String {
    let guess = crate::model::names::closest(text, words.iter().copied());
    let guess = guess.map(|word| format!("; did you mean `{word}`?")).unwrap_or_default();
    format!("`{text}` is not one of {}{guess}", words.join(", "))
}

keywords!(
    Backend { Ssh = "ssh", Aws = "aws", Hybrid = "hybrid" }
);
keywords!(
    #[derive(Default)]
    Isolation { #[default] Cgroup = "cgroup", None = "none" }
);
keywords!(
    #[derive(Default)]
    GpuDriver { #[default] Existing = "existing", Hold = "hold", Install = "install" }
);
keywords!(
    /// What to do about a host that is not in known_hosts. A changed key is always refused.
    HostKeyChecking { Ask = "ask", AcceptNew = "accept-new", Strict = "strict" }
);

/// A valid config: all that the user asks of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Spec {
    pub name: ClusterName,
    /// Only where the sections alone do not tell.
    #[serde(rename = "backend", skip_serializing_if = "Option::is_none")]
    stated_backend: Option<Backend>,
    /// The `ssh` section. Has no hosts if the backend is `aws`.
    #[serde(skip_serializing_if = "SshSpec::is_unused")]
    pub ssh: SshSpec,
    /// The `aws` section. `None` if the backend is `ssh`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsSpec>,
    pub partitions: IndexMap<PartitionName, Partition>,
    pub slurm: SlurmSpec,
    pub ids: PinnedIds,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub storage: IndexMap<HostPath, Share>,
    pub packages: Vec<PackageName>,
    #[serde(skip_serializing_if = "Users::is_unused")]
    pub users: Users,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accounting: Option<Accounting>,
    #[serde(skip_serializing_if = "Limits::is_unused")]
    pub limits: Limits,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub files: IndexMap<HostPath, SiteFile>,
    #[serde(skip_serializing_if = "Hooks::is_unused")]
    pub hooks: Hooks,
    #[serde(skip_serializing_if = "switch::is_usual", serialize_with = "switch::write")]
    pub backups: Option<Backups>,
    #[serde(skip_serializing_if = "switch::is_usual", serialize_with = "switch::write")]
    pub snapshots: Option<Snapshots>,
    /// Whether the nodes check themselves, and drain while something is wrong.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub health: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
    #[serde(skip_serializing_if = "Alerts::is_unused")]
    pub alerts: Alerts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// The word `none`, if the config has that in place of a budget.
    #[serde(rename = "budget", skip_serializing_if = "Option::is_none")]
    no_budget: Option<&'static str>,
    /// The `cluster` for the controller and the login nodes. Each admin has their own, so the record leaves it out.
    #[serde(skip)]
    pub binary: Option<LocalPath>,
    #[serde(skip)]
    pub source: Source,
    #[serde(skip)]
    places: Places,
    /// It is the recorded config, as the controller's or the gateway's own `cluster` reads it.
    #[serde(skip)]
    pub is_for_steward: bool,
    /// Only on the gateway, whose config has no hooks: how long they may run.
    #[serde(skip)]
    time_for_hooks_on_gateway: Option<std::time::Duration>,
}

/// Where a spec's hosts and settings came from, which decides what the record may add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    File,
    /// The file's settings with `--hosts`. Recorded hosts stay in the cluster.
    FileAndHostsFlag,
    /// Only `--hosts`. Recorded hosts and settings stay.
    HostsFlag,
}

/// A path on the operator's machine. It may begin with `~/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalPath(PathBuf);

impl LocalPath {
    /// The path that the user wrote as `text`. A relative `text` is taken from `base`.
    pub fn new(text: &str, base: &Path) -> Self {
        let path = Path::new(text);
        Self(if path.starts_with("~") { path.to_owned() } else { base.join(path) })
    }

    pub fn resolve(&self) -> PathBuf {
        match (self.0.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.0.clone(),
        }
    }
}

impl Spec {
    pub fn backend(&self) -> Backend {
        self.stated_backend.unwrap_or(if self.aws.is_some() { Backend::Aws } else { Backend::Ssh })
    }

    /// Whether the controller runs a `cluster` of its own, for elastic nodes, a budget or logs.
    pub fn has_steward(&self) -> bool {
        self.is_metered() || self.ships_logs()
    }

    pub fn is_elastic(&self) -> bool {
        self.aws.iter().flat_map(|aws| aws.groups.values()).any(|group| group.elastic.is_some())
    }

    pub fn ships_logs(&self) -> bool {
        self.aws.as_ref().is_some_and(|aws| aws.cloudwatch_logs.is_some())
    }

    pub fn elastic_settings(&self, group: &GroupName) -> Option<&Elastic> {
        self.aws.as_ref()?.groups.get(group)?.elastic.as_ref()
    }

    /// The outside server that keeps the job history, if there is one.
    pub fn database_server(&self) -> Option<&DatabaseServer> {
        self.accounting.as_ref()?.database.server.as_ref()
    }

    /// The files that the config refers to, other than public keys.
    pub fn locations(&self) -> Vec<Location> {
        let scripts = self.hooks.all().map(|hook| hook.script.clone());
        let files = self.files.values().map(|file| file.source.clone());
        scripts.chain(files).chain(self.authorities()).collect()
    }

    pub fn authorities(&self) -> impl Iterator<Item = Location> {
        let database = self.database_server().and_then(DatabaseServer::authorities);
        let directory = self.users.outside().and_then(|directory| directory.ca.clone());
        let mail = self.mail.as_ref().and_then(|mail| mail.ca.clone());
        [database, directory, mail].into_iter().flatten()
    }

    pub fn password_sources(&self) -> impl Iterator<Item = &PasswordSource> {
        let directory = self.users.outside().and_then(|directory| directory.bind_password.as_ref());
        let mail = self.mail.as_ref().and_then(|mail| mail.password.as_ref());
        [self.database_server().map(|server| &server.password), directory, mail]
            .into_iter()
            .flatten()
            .chain(self.alerts.sources())
    }

    pub fn limits_gpus(&self) -> bool {
        self.limits.gpus_per_user.is_some()
            || self.partitions.values().any(|it| it.gpus_per_user.is_some())
            || self.users.accounts.values().any(|it| it.max_gpus.is_some())
    }

    /// Whether Slurm enforces limits, and so takes jobs only from people with an association.
    pub fn has_limits(&self) -> bool {
        self.limits_gpus() || self.limits.fairshare
    }

    pub fn homes(&self) -> HostPath {
        let is_shared = |path| self.storage.contains_key(&built_in::<HostPath>(path));
        let usual =
            if is_shared("/shared") && !is_shared("/home") { "/shared/home" } else { "/home" };
        self.users.home.clone().unwrap_or_else(|| built_in(usual))
    }

    /// Adds what `--hosts` leaves unsaid from the spec that the cluster was last given.
    #[must_use]
    pub fn completed_by(&self, recorded: &Self) -> Self {
        let mut spec = match self.source {
            Source::File => return self.clone(),
            Source::FileAndHostsFlag => self.clone(),
            Source::HostsFlag if recorded.is_hybrid() => {
                Self { source: self.source, ..recorded.clone() }
            }
            Source::HostsFlag => Self { source: self.source, aws: None, ..recorded.clone() },
        };
        let mut hosts = recorded.ssh.hosts.clone();
        for named in &self.ssh.hosts {
            let is_controller = |host: &Host| host.roles.contains(&Role::Controller);
            let same = |host: &&mut Host| {
                host.is_same_as(named) || (is_controller(host) && is_controller(named))
            };
            match hosts.iter_mut().find(same) {
                Some(host) if named.only_named => {
                    host.name = host.node_name();
                    host.login = named.login.clone().or(&host.login);
                }
                Some(host) => *host = named.clone(),
                None => hosts.push(named.clone()),
            }
        }
        (spec.ssh.connection, spec.ssh.hosts) = (self.ssh.connection.clone(), hosts);
        spec
    }
}

/// Reads the top of the file.
fn read_sections(
    reader: &mut Reader,
    top: &mut Section,
    root: Option<&Node>,
    named: &[Login],
    flag: Option<Backend>,
) -> Option<Spec> {
    let name_node = top.get("name");
    let name = match (root, name_node) {
        (None, _) => Some(built_in(NAME_WITHOUT_FILE)),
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
    let partitions = partitions::read(reader, top.get("partitions"), has_accounting);

    // Both sections are checked, and only the chosen one is kept.
    let backend = read::backend(reader, top, root, named, flag);
    let mut ssh = ssh::read(reader, top.get("ssh"), &partitions, named);
    let is_hybrid = backend == Backend::Hybrid;
    let mut aws = top.get("aws").and_then(|node| {
        // A lab that has left the cloud may keep the section that it had as a hybrid cluster.
        let is_set_aside = backend == Backend::Ssh && !node.has_key("controller");
        aws::read(reader, node, &partitions, is_hybrid || is_set_aside)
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
    let backups = switch::read(reader, top.get("backups"), |reader, node| {
        backups::read(reader, node, names.as_deref())
    });
    let snapshots = switch::read(reader, top.get("snapshots"), |reader, node| {
        snapshots::read(reader, node, names.as_deref())
    });
    let mut storage =
        storage::read(reader, top.get("storage"), &storage::Setting { backend, nodes });
    let scratch = ssh.scratch.as_ref().zip(top.get("ssh"));
    if let Some((scratch, node)) = scratch
        && let Some(share) = storage.keys().find(|it| it.is_in(scratch) || scratch.is_in(it))
    {
        let message =
            format!("the share {share} overlaps {scratch}, the `scratch` on each node's own disk");
        reader.invalid(node, message);
    }
    let gains_homes =
        backend == Backend::Aws && !reader.is_record && storage::share_homes(&mut storage);
    if let Some((aws, node)) = aws.as_ref().zip(top.get("storage").or(top.get("aws"))) {
        aws::check_scratch(reader, node, aws, &storage);
    }

    let groups = aws.iter().flat_map(|aws| aws.groups.values());
    let for_elastic = groups.filter_map(|it| it.elastic.as_ref().map(|_| OWNED_IF_ELASTIC)).next();
    let owned = [OWNED_BY_CLUSTER, for_elastic.unwrap_or_default()].concat();
    let slurm = reader.section(top.get("slurm"), |reader, slurm| SlurmSpec {
        isolation: reader.parse(slurm.get("isolation")).unwrap_or_default(),
        settings: settings::read(reader, slurm.get("settings"), &owned),
    });
    let ids = service_accounts::read(reader, top.get("ids"));
    let packages = reader.list(top.get("packages"));
    let mut users = users::read(reader, top.get("users"), slurm.isolation, has_accounting);
    if gains_homes && storage.contains_key(&built_in::<HostPath>("/shared")) {
        // People's homes stay where they are without a share of /home.
        users.home.get_or_insert_with(|| built_in("/shared/home"));
    }
    let health = top.get("health").is_none_or(|node| reader.flag(Some(node)));
    // With nothing after it, it means the same as `accounting: {}`.
    let accounting = top.entry("accounting").map(|entry| entry.value);
    let accounting = accounting.map(|node| accounting::read(reader, node, &slurm.settings));
    let limits = accounting::limits(reader, top.get("limits"), has_accounting);
    let files = site::files(reader, top.get("files"), &storage);
    let hooks = site::hooks(reader, top.get("hooks"));
    let mail = top.get("mail").and_then(|node| mail::read(reader, node));
    let alerts = alerts::read(reader, top.get("alerts"));
    let budget_node = top.entry("budget").map(|entry| entry.value);
    let is_none =
        |node: &&Node| matches!(&node.value, Value::Text(it) if it.eq_ignore_ascii_case(NO_BUDGET));
    let no_budget = budget_node.filter(is_none).and(aws.as_ref()).map(|_| NO_BUDGET);
    let budget_node = budget_node.filter(|it| !is_none(it));
    let mut budget = budget_node.and_then(|node| budget::read(reader, node));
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
        snapshots,
        health,
        mail,
        alerts,
        budget,
        no_budget,
        binary,
        source,
        is_for_steward: false,
        time_for_hooks_on_gateway: None,
        places: Places::new(root, std::mem::take(&mut reader.hosts)),
    };
    if let Some(node) = top.get("snapshots") {
        snapshots::check_paths(reader, node, &spec);
    }
    if is_hybrid && !reader.findings.iter().any(Finding::is_error) {
        reader.findings.extend(hybrid::conflicts(&spec));
    }
    Some(spec)
}
