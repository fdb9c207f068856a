//! One machine as the config describes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::{IpAddr, Ipv4Addr},
    num::NonZeroU16,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use super::{LocalPath, instance::Instance, keywords};
use crate::model::{
    hostlist,
    identity::Identity,
    names::{
        Feature, GpuType, GpuUuid, HostName, Jump, MachineId, NodeName, PartitionName, SshKey,
        UserName,
    },
    units::Size,
};

keywords!(
    Role { Controller = "controller", Compute = "compute", Login = "login" }
);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Host {
    #[serde(flatten)]
    pub login: Login,
    pub name: Option<NodeName>,
    /// What the other nodes use to reach it.
    pub address: Option<Ipv4Addr>,
    pub roles: BTreeSet<Role>,
    pub partitions: Vec<PartitionName>,
    pub features: Vec<Feature>,
    /// The memory that jobs can't have, if not the default amount.
    pub reserved_memory: Option<Size>,
    /// The cores that jobs can't have.
    pub reserved_cores: u16,
    pub gpus: Gpus,
    /// What its cloud knows of it. `None` for a machine that no cloud made.
    #[serde(skip)]
    pub instance: Option<Instance>,
    #[serde(skip)]
    pub site: SiteId,
    /// The machine that must answer. `None` where a config says which machine is meant.
    #[serde(skip)]
    pub expected: Option<Identity>,
    /// It came from `--hosts`, so all but its login is a default.
    #[serde(skip)]
    pub(super) only_named: bool,
}

/// The way to one host. What is unset comes from the `ssh:` section, then from ~/.ssh/config.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Login {
    /// Its name, its address, or an alias from ~/.ssh/config.
    pub host: HostName,
    pub user: Option<UserName>,
    pub port: Option<NonZeroU16>,
    /// The private key to try first.
    pub identity_file: Option<LocalPath>,
    pub jump: Option<Jump>,
    /// Another host of the cluster to go through, in place of any `jump`.
    #[serde(skip)]
    pub via: Option<Box<Login>>,
    /// It is the machine that this program runs on, and needs no SSH.
    #[serde(skip)]
    pub(super) is_local: bool,
    /// The only keys that the host may show. `None` leaves it to known_hosts.
    #[serde(skip)]
    pub host_keys: Option<Vec<SshKey>>,
}

/// How a host is reached from the machine that this program runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    Local,
    /// By its own login, and any jump host that the user has set.
    Direct,
    Via(&'a Login),
}

/// Which of the cluster's sites a host is at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteId(pub usize);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Gpus {
    pub exclude: Vec<GpuSelector>,
    /// What Slurm calls the cards.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<GpuTypes>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum GpuTypes {
    All(GpuType),
    /// A type for some cards, each under the text of its [`GpuSelector`].
    Each(BTreeMap<String, GpuType>),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum GpuSelector {
    /// The place in PCI order, which is nvidia-smi's index while every card works.
    Index(u16),
    Uuid(GpuUuid),
    Pci(PciAddress),
}

/// An address on the PCI bus, such as `0000:01:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress([u32; 4]);

impl Host {
    pub fn new(login: Login, roles: impl IntoIterator<Item = Role>) -> Self {
        Self {
            login,
            name: None,
            address: None,
            roles: roles.into_iter().collect(),
            partitions: Vec::new(),
            features: Vec::new(),
            reserved_memory: None,
            reserved_cores: 0,
            gpus: Gpus::default(),
            instance: None,
            site: SiteId::default(),
            expected: None,
            only_named: false,
        }
    }

    /// Its node name. `None` where only the machine can tell: for an address, and for `localhost`.
    pub fn node_name(&self) -> Option<NodeName> {
        let host = self.login.host.as_str();
        let short = || host.split('.').next()?.parse().ok();
        self.name.clone().or_else(|| host.parse::<IpAddr>().is_err().then(short)?)
    }

    /// What messages call it until its node name is known.
    pub fn label(&self) -> String {
        self.node_name().map_or_else(|| self.login.to_string(), |name| name.to_string())
    }

    pub fn machine_id(&self) -> Option<&MachineId> {
        self.instance.as_ref()?.id.as_ref()
    }

    /// Its cloud says that it is stopped, or not there.
    pub fn is_off(&self) -> bool {
        self.instance.as_ref().is_some_and(|instance| !instance.running)
    }

    pub fn is_elastic(&self) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.elastic)
    }

    /// The controller's steward is still setting it up, and nobody else should.
    pub fn is_waking(&self) -> bool {
        self.instance.as_ref().is_some_and(|it| it.elastic && it.launch_key.is_some())
    }

    /// What the record keeps. A cloud tells the way to its machines afresh, and to each admin.
    pub fn recorded_login(&self) -> Login {
        match self.instance.as_ref().and(self.address) {
            Some(address) => Login::new(crate::model::names::built_in(&address.to_string())),
            None => self.login.clone(),
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let name = self.node_name();
        self.login.is_same_place(&other.login) || (name.is_some() && name == other.node_name())
    }
}

impl Login {
    pub fn new(host: HostName) -> Self {
        Self {
            host,
            user: None,
            port: None,
            identity_file: None,
            jump: None,
            via: None,
            is_local: false,
            host_keys: None,
        }
    }

    pub fn local() -> Self {
        Self { is_local: true, ..Self::new(crate::model::names::built_in("localhost")) }
    }

    pub fn route(&self) -> Route<'_> {
        match &self.via {
            Some(gateway) => Route::Via(gateway),
            None if self.is_local => Route::Local,
            None => Route::Direct,
        }
    }

    /// Reads `[user@]host[:port]`, where the host may be a range.
    pub fn expand(pattern: &str) -> Result<Vec<Self>, String> {
        hostlist::expand(pattern)?.iter().map(|text| text.parse()).collect()
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port && self.jump == other.jump
    }

    /// Fills what is unset from `fallback`.
    pub(super) fn or(self, fallback: &Self) -> Self {
        Self {
            user: self.user.or_else(|| fallback.user.clone()),
            port: self.port.or(fallback.port),
            identity_file: self.identity_file.or_else(|| fallback.identity_file.clone()),
            jump: self.jump.or_else(|| fallback.jump.clone()),
            ..self
        }
    }
}

impl FromStr for Login {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (user, place) = match text.rsplit_once('@') {
            Some((user, place)) => (Some(user.parse()?), place),
            None => (None, text),
        };
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| format!("`{port}` is not a port"))?))
            }
            _ => (place, None),
        };
        let host = host.trim_matches(['[', ']']).parse()?;
        Ok(Self { user, port, ..Self::new(host) })
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.host),
            None => self.host.fmt(f),
        }
    }
}

impl FromStr for GpuSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let selector = text.parse().map(Self::Index).ok();
        let selector = selector.or_else(|| text.parse().map(Self::Uuid).ok());
        selector.or_else(|| text.parse().map(Self::Pci).ok()).ok_or_else(|| {
            format!(
                "`{text}` is not a GPU's index, UUID (`GPU-...`) or PCI address (`0000:01:00.0`)"
            )
        })
    }
}

impl fmt::Display for GpuSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Pci(address) => address.fmt(f),
        }
    }
}

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        match parts.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[domain, bus, device, function]) => Ok(Self([domain, bus, device, function])),
            Some(&[bus, device, function]) => Ok(Self([0, bus, device, function])),
            _ => Err(format!("`{text}` is not a PCI address")),
        }
    }
}

impl TryFrom<String> for PciAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [domain, bus, device, function] = self.0;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}
