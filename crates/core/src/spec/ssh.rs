//! The `ssh:` section.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    GpuDriver, GpuSelector, GpuTypes, Gpus, Host, HostKeyChecking, LocalPath, Login, Partition,
    Role, SiteId,
    read::{Node, Reader, Section, Value, items},
};
use crate::model::{
    finding::{Code, Finding},
    hostlist::MAX_HOSTS,
    names::{HostPath, Jump, PartitionName, UserName, closest},
};

/// The machines that exist already, and how to log in to them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SshSpec {
    /// The login settings for all hosts. Each admin has their own, so the record leaves it out.
    #[serde(skip)]
    pub connection: Connection,
    #[serde(skip_serializing_if = "GpuDriver::is_left_alone")]
    pub gpu_driver: GpuDriver,
    /// Where jobs' local files go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch: Option<HostPath>,
    pub hosts: Vec<Host>,
}

/// How to log in where a host's own entry does not say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    pub user: Option<UserName>,
    pub port: Option<std::num::NonZeroU16>,
    pub identity_file: Option<LocalPath>,
    /// The hosts to go through.
    pub jump: Option<Jump>,
    pub known_hosts: Option<LocalPath>,
    pub host_key_checking: Option<HostKeyChecking>,
}

impl GpuDriver {
    pub fn is_left_alone(&self) -> bool {
        *self == Self::Existing
    }
}

impl SshSpec {
    pub(super) fn is_unused(&self) -> bool {
        self.hosts.is_empty()
    }
}

pub(super) type Partitions = IndexMap<PartitionName, Partition>;

pub(super) fn read(
    reader: &mut Reader,
    node: Option<&Node>,
    partitions: &Partitions,
    named: &[Login],
) -> SshSpec {
    let mut ssh = reader.section(node, |reader, keys| {
        let connection = Connection {
            user: reader.parse(keys.get("user")),
            port: reader.parse_as(keys.get("port"), "a port"),
            identity_file: reader.path(keys.get("identity_file")),
            jump: reader.parse(keys.get("jump")),
            known_hosts: reader.path(keys.get("known_hosts")),
            host_key_checking: reader.parse(keys.get("host_key_checking")),
        };
        let gpu_driver = reader.parse(keys.get("gpu_driver")).unwrap_or_default();
        let scratch = reader.parse_with(keys.get("scratch"), scratch);

        let hosts_node = keys.get("hosts");
        let reported = reader.findings.len();
        let hosts = hosts(reader, hosts_node, partitions);
        // A host that could not be read may be the one that seems to be missing.
        let all_read = !reader.findings[reported..].iter().any(Finding::is_error);
        if let Some(node) = hosts_node.or(node.filter(|node| matches!(node.value, Value::Map(_))))
            && all_read
            && named.is_empty()
            && (hosts_node.is_some() || !keys.has_slip_for("hosts"))
            && let Some(finding) = missing_role(&hosts)
        {
            reader.report(node, finding);
        }
        SshSpec { connection, gpu_driver, scratch, hosts }
    });
    if !named.is_empty() {
        ssh.hosts = named_hosts(reader, named, &ssh.hosts);
    }
    ssh
}

fn scratch(text: &str) -> Result<HostPath, String> {
    let path: HostPath = text.trim_end_matches('/').parse().map_err(|_| {
        format!("`{text}` is not a path such as `/scratch`, of letters, digits, `-`, `_` and `.`")
    })?;
    match ["/tmp", "/dev", "/run", "/proc", "/sys"].into_iter().find(|it| path.is_in(it)) {
        Some(place) => {
            Err(format!("jobs' files can't be kept in {place}; name a directory on a disk"))
        }
        None => Ok(path),
    }
}

fn missing_role(hosts: &[Host]) -> Option<Finding> {
    let lacks = |role| !hosts.iter().any(|host| host.roles.contains(&role));
    let (message, remedy) = if hosts.is_empty() {
        ("no hosts are listed", "under `hosts:`, add a line such as `- host: head.local`")
    } else if lacks(Role::Controller) {
        ("no host is the controller", "give one host `roles: [controller, compute]`")
    } else if lacks(Role::Compute) {
        ("no host runs jobs", "add `compute` to a host's `roles`")
    } else {
        return None;
    };
    Some(Finding::error(Code::MissingKey, message).remedy(remedy))
}

/// What must be unique among hosts.
#[derive(Default)]
struct UsedNames {
    places: HashSet<String>,
    names: HashSet<String>,
    addresses: HashSet<std::net::Ipv4Addr>,
    controller: bool,
}

impl UsedNames {
    fn claim(&mut self, host: &Host) -> Result<(), String> {
        let login = &host.login;
        if !self.places.insert(format!("{login} {:?}", login.jump).to_lowercase()) {
            return Err(format!("`{login}` is listed twice"));
        }
        if let Some(name) = host.node_name()
            && !self.names.insert(name.as_str().to_lowercase())
        {
            return Err(format!("two hosts would be named `{name}`; give each its own `name`"));
        }
        if let Some(address) = host.address.filter(|address| !self.addresses.insert(*address)) {
            return Err(format!("two hosts have the address {address}"));
        }
        if host.roles.contains(&Role::Controller) && std::mem::replace(&mut self.controller, true) {
            return Err(format!("`{login}` is a second controller; a cluster has one"));
        }
        if self.places.len() > MAX_HOSTS {
            return Err(format!("a cluster can have at most {MAX_HOSTS} hosts"));
        }
        Ok(())
    }
}

fn hosts(reader: &mut Reader, node: Option<&Node>, partitions: &Partitions) -> Vec<Host> {
    let mut hosts = Vec::new();
    let mut taken = UsedNames::default();
    for item in items(node) {
        let entry = match item.value {
            Value::Map(_) => {
                reader.section(Some(item), |reader, keys| entry(reader, item, keys, partitions))
            }
            _ => {
                let logins = reader.parse_with(Some(item), Login::expand).unwrap_or_default();
                logins.into_iter().map(|login| Host::new(login, [Role::Compute])).collect()
            }
        };
        match entry.iter().try_for_each(|host| taken.claim(host)) {
            Ok(()) => {
                reader.hosts.extend(entry.iter().map(|host| (host.label(), item.position)));
                hosts.extend(entry);
            }
            Err(message) => reader.invalid(item, message),
        }
        if taken.places.len() > MAX_HOSTS {
            break;
        }
    }
    hosts
}

/// One item of `hosts:`, which a range makes into several.
fn entry(reader: &mut Reader, item: &Node, keys: &mut Section, defined: &Partitions) -> Vec<Host> {
    let host_node = keys.get("host");
    if host_node.is_none() && !keys.has_slip_for("host") {
        let finding = Finding::error(Code::MissingKey, "this entry has no `host`");
        reader.report(item, finding.remedy("only the `host:` line of an entry begins with `-`"));
    }
    let logins = reader.parse_with(host_node, Login::expand).unwrap_or_default();
    let user = reader.parse(keys.get("user"));
    let port = reader.parse_as(keys.get("port"), "a port");
    let identity_file = reader.path(keys.get("identity_file"));
    let jump = reader.parse(keys.get("jump"));
    let name = reader.parse(keys.get("name"));
    let address = reader.parse_as(keys.get("address"), "an IPv4 address");
    let roles = roles(reader, keys.get("roles"));
    let partitions = partitions(reader, keys.get("partitions"), defined);
    let features = reader.list(keys.get("features"));
    let reserved_memory = reader.parse(keys.get("reserved_memory"));
    let reserved_cores = reader.parse_as(keys.get("reserved_cores"), "a number of cores");
    let gpus = reader.section(keys.get("gpus"), |reader, gpus| Gpus {
        exclude: reader.list(gpus.get("exclude")),
        kind: gpu_types(reader, gpus.get("type")),
    });

    let host = |login: Login| Host {
        login: Login {
            user: login.user.or_else(|| user.clone()),
            port: login.port.or(port),
            identity_file: identity_file.clone(),
            jump: jump.clone(),
            ..login
        },
        name: name.clone(),
        address,
        roles: roles.iter().copied().collect(),
        partitions: partitions.clone(),
        features: features.clone(),
        reserved_memory,
        reserved_cores: reserved_cores.unwrap_or(0),
        gpus: gpus.clone(),
        instance: None,
        site: SiteId::default(),
        expected: None,
        only_named: false,
    };
    logins.into_iter().map(host).collect()
}

fn gpu_types(reader: &mut Reader, node: Option<&Node>) -> Option<GpuTypes> {
    if !matches!(node?.value, Value::Map(_)) {
        return reader.parse(node).map(GpuTypes::All);
    }
    let types = reader.entries(node).into_iter().filter_map(|entry| {
        let card: Option<GpuSelector> = reader.parse(Some(entry.key_node));
        card.map(|it| it.to_string()).zip(reader.parse(Some(entry.value)))
    });
    Some(GpuTypes::Each(types.collect()))
}

fn roles(reader: &mut Reader, node: Option<&Node>) -> Vec<Role> {
    let Some(node) = node else { return vec![Role::Compute] };
    if items(Some(node)).is_empty() {
        reader.invalid(node, "a host needs at least one role");
    }
    reader.list(Some(node))
}

pub(super) fn partitions(
    reader: &mut Reader,
    node: Option<&Node>,
    defined: &Partitions,
) -> Vec<PartitionName> {
    let names: Vec<PartitionName> = reader.list(node);
    for name in names.iter().filter(|name| !defined.contains_key(*name)) {
        if let (Some(node), Some(meant)) =
            (node, closest(name.as_str(), defined.keys().map(AsRef::as_ref)))
        {
            let message =
                format!("`{name}` is not under `partitions`, so it becomes an extra partition");
            let finding = Finding::warning(Code::UndefinedPartition, message);
            reader.report(node, finding.remedy(format!("did you mean `{meant}`?")));
        }
    }
    names
}

/// The first is the controller and all compute, unless the file has an entry for them.
fn named_hosts(reader: &mut Reader, named: &[Login], in_file: &[Host]) -> Vec<Host> {
    let mut hosts = Vec::new();
    let mut taken = UsedNames::default();
    for login in named {
        let mut host = Host { only_named: true, ..Host::new(login.clone(), [Role::Compute]) };
        if let Some(entry) = in_file.iter().find(|entry| entry.is_same_as(&host)) {
            host = entry.clone();
            host.login.user = login.user.clone().or(host.login.user);
        }
        if hosts.is_empty() {
            host.roles.insert(Role::Controller);
        }
        match taken.claim(&host) {
            Ok(()) => hosts.push(host),
            Err(why) => {
                reader.findings.push(Finding::error(Code::Usage, format!("--hosts: {why}")))
            }
        }
    }
    hosts
}
